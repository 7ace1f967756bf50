"""Answers the injections of a render, by the settings of a Workspace."""

import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from scenebook.context.batch import InjectionBatch
from scenebook.context.cache import Counters, SizedCache
from scenebook.context.disk import CACHE_SIZE, Disk
from scenebook.context.result import InjectionResult, RefusedError
from scenebook.errors import InjectionError, did_you_mean
from scenebook.prompts.injection import Fetched, Injector
from scenebook.template import limits
from scenebook.template.messages import size_of
from scenebook.template.output import InjectionRequest

if TYPE_CHECKING:
    from scenebook.context.command import Command
    from scenebook.context.policy import Policy

Answer = bool | Literal["always"]
Job = Callable[[], InjectionResult]


class _Question(NamedTuple):
    """A command that needs approval, and why `allow` does not cover it."""

    request: InjectionRequest
    command: "Command"
    objection: str


@dataclass(kw_only=True, eq=False)
class Fetcher:
    """Checks and runs the injections of renders. The fields are a Workspace's settings."""

    root: Path
    policy: "Policy"
    confirm: Callable[[list[str]], Answer | Awaitable[Answer]] | None
    approve_all: bool
    strict: bool
    timeout: float
    max_file_bytes: int
    max_output_bytes: int
    cache_seconds: float
    injectors: Mapping[str, Injector]

    def __post_init__(self) -> None:
        self._approved: set[Hashable] = set()
        self._disk = Disk(self.root)
        self._outputs: SizedCache[tuple[float, InjectionResult]] = SizedCache(CACHE_SIZE)
        self._counters = Counters(
            "injections", "injection_cache_hits", "injection_seconds", "injection_errors"
        )

    def totals(self) -> Mapping[str, float]:
        """Return the counts since the Workspace was made, for `Registry.health()`."""
        return self._counters.read()

    def answer(self, requests: Sequence[InjectionRequest]) -> Fetched:
        """Return the content of every request, or raise InjectionError."""
        return self._fetch(requests, InjectionBatch())

    async def answer_async(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return await InjectionBatch.off_loop(partial(self._fetch, requests))

    def _fetch(self, requests: Sequence[InjectionRequest], batch: InjectionBatch) -> Fetched:
        """Check all the requests, ask once for any approvals, and only then run them."""
        started = time.perf_counter()
        try:
            questions: list[_Question] = []
            jobs = []
            for request in requests:
                with _locating_refusals(request):
                    jobs.append(self._prepare_job(request, batch, questions))
            if questions:
                self._ask(questions, batch)
            with batch.running(jobs) as results:
                return self._gather(requests, results)
        except InjectionError:
            self._counters.add(injection_errors=1)
            raise
        finally:
            seconds = time.perf_counter() - started
            self._counters.add(injections=len(requests), injection_seconds=seconds)

    def _prepare_job(
        self, request: InjectionRequest, batch: InjectionBatch, questions: list[_Question]
    ) -> Job:
        """Check a request without reading or running anything, and return the job to run.

        A command that needs approval is added to `questions`.
        """
        from scenebook.context import command, files, process

        kind = request.tag.kind
        if kind == "shell":
            prepared = command.prepare(request.argument)
            objection = self.policy.objection(prepared)
            if objection and not self.approve_all and prepared.identity not in self._approved:
                questions.append(_Question(request, prepared, objection))
            return partial(self._run, process.find_bash(), prepared, batch)
        text = "".join(each if isinstance(each, str) else each.text for each in request.argument)
        if kind == "file":
            files.locate(self.root, text)
            # The `command` syntax's own tools leave an unreadable file's tag in place.
            placeholder = request.tag.written if request.tag.written.startswith("@{") else None
            return partial(files.read_path, self._disk, text, self.max_file_bytes, placeholder)
        if kind not in self.injectors:
            raise RefusedError(
                f"There is no injector {kind!r}.{did_you_mean(kind, self.injectors)} Add it with "
                f"Workspace(..., injectors={{{kind!r}: function}})."
            )
        return partial(_inject, self.injectors[kind], text, batch)

    def _ask(self, questions: list[_Question], batch: InjectionBatch) -> None:
        """Ask `confirm` about the commands, and raise InjectionError unless it approves."""
        shown = list(dict.fromkeys(each.command.shown for each in questions))
        answer = batch.settle(self.confirm(shown)) if self.confirm else False
        if answer == "always":
            self._approved.update(each.command.identity for each in questions)
        elif answer is not True:  # not merely truthy: "no" must not approve
            request, _, objection = questions[0]
            reason = (
                f"It was not approved, and {objection}."
                if self.confirm
                else f"It needs approval: {objection}. Change the command, or give the Workspace "
                "allow=[...] or confirm=...; on the command line, --allow PREFIX or --yes."
            )
            with _locating_refusals(request):
                raise RefusedError(reason)

    def _run(self, bash: str, command: "Command", batch: InjectionBatch) -> InjectionResult:
        """Run a command, or return its cached output if that is recent enough."""
        from scenebook.context.process import run

        now = time.monotonic()
        cached = self._outputs.get(command.identity)
        if cached and now < cached[0]:
            return InjectionResult(cached[1].pieces, cache_hits=1)
        result = run(bash, command, self.root, self.timeout, self.max_output_bytes, batch.stop)
        if self.cache_seconds > 0 and not result.failed:
            size = len(command.shown) + sum(map(size_of, result.pieces))
            self._outputs.put(command.identity, (now + self.cache_seconds, result), size)
        return result

    def _gather(
        self, requests: Sequence[InjectionRequest], results: Iterator[InjectionResult]
    ) -> Fetched:
        """Collect the jobs' content and notices, enforcing the size limit and `strict`."""
        contents = []
        notices: list[str] = []
        size = 0
        for request in requests:
            with _locating_refusals(request, "failed"):
                result = next(results)
                size += sum(map(size_of, result.pieces))
                if size > limits.RENDERED_BYTES:
                    raise RefusedError(
                        "It takes the prompt over the limit of "
                        f"{limits.RENDERED_BYTES // limits.MB} MB. Inject less."
                    )
                if self.strict and result.problems:
                    raise RefusedError(f"{result.problems[0]} Mend that, or turn strict off.")
            self._counters.add(
                injection_cache_hits=result.cache_hits, injection_errors=result.failed
            )
            contents.append(result.pieces)
            notices += result.notices
        return Fetched(contents, list(dict.fromkeys(notices)))


def _inject(injector: Injector, argument: str, batch: InjectionBatch) -> InjectionResult:
    """Call an application's injector, and check that it returned texts or content parts."""
    try:
        result = batch.settle(injector(argument))
    except CancelledError:
        raise
    except Exception as error:
        # Its own message may hold a key, so that stays in the cause.
        raise RefusedError(f"Its injector raised {type(error).__name__}.") from error
    pieces: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    if not all(
        isinstance(each, str) or (isinstance(each, dict) and "type" in each) for each in pieces
    ):
        raise RefusedError("Its injector must return a text, or a list of texts and content parts.")
    return InjectionResult(pieces)


@contextmanager
def _locating_refusals(request: InjectionRequest, verb: str = "is refused") -> Iterator[None]:
    """Add the scene, the place and the tag to a refusal."""
    try:
        yield
    except RefusedError as error:
        written = request.tag.written
        tag = written if len(written) <= 120 else f"{written[:117]}..."
        message = str(request.tag.error(f"{tag} {verb}. {error}"))
        raise InjectionError(message) from error.__cause__
