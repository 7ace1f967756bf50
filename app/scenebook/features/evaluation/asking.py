"""Sends an evaluation's calls, several at a time, and keeps each reply as it arrives."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import TypeAlias

from scenebook.errors import ReplyError
from scenebook.features.evaluation.cases import Case, StoredCase
from scenebook.features.evaluation.journal import Journal, ModelAnswer
from scenebook.llm.call import ModelCall
from scenebook.llm.client import Client, transport_of
from scenebook.llm.endpoint import ModelError
from scenebook.llm.reply import text_or_calls

Progress: TypeAlias = Callable[[int, int], object]

# A wrong key, an empty account or an unknown model would fail every other case too.
_FATAL = (401, 402, 403, 404)
_MOST_OUTAGES = 5
# A 400 may be one case's own, such as an image for a model that reads none.
_MOST_ERRORS = 25


def request_key(client: Client, call: ModelCall, case: Case, *labels: object) -> str:
    """Return a request's key in a journal: its hash, after its case's id if the case is stored.

    Two versions that send the same request share its reply, and so cannot differ by chance.
    """
    identity = json.dumps([transport_of(client).endpoint.url, *labels, call.body], default=str)
    digest = sha256(identity.encode()).hexdigest()
    return f"{case.id}/{digest}" if isinstance(case, StoredCase) else digest


def case_id_in(key: str) -> str:
    """Return the id of the stored case in a request's key, or "" if there is none."""
    return key.rpartition("/")[0]


class Asker:
    """Gets a reply to each call, from the journal or else from the model.

    `answers` and `errors` are by request key. `resumed` counts the answers that the journal had.
    """

    def __init__(self, journal: Journal, concurrency: int, progress: Progress | None) -> None:
        self.answers: dict[str, ModelAnswer] = {}
        self.errors: dict[str, str] = {}
        self.resumed = 0
        self._journal = journal
        self._concurrency = concurrency
        self._progress = progress
        self._total = 0
        self._outages_in_a_row = self._errors_in_a_row = 0
        self._fatal: ModelError | None = None

    async def ask(
        self, client: Client, calls: dict[str, ModelCall], accept: Callable[[str], object] = str
    ) -> None:
        """Put an answer or an error under each call's key.

        A reply for which `accept` raises ReplyError is an error, and is not kept. A reply in the
        journal is asked for again if the endpoint now reports another model.
        """
        self._total += len(calls)
        by_model: dict[str, list[str]] = {}
        for key, call in calls.items():
            by_model.setdefault(str(call.body["model"]), []).append(key)
        kept = self._journal.find(calls)
        # Only a new reply can tell which model is behind a name today.
        for keys in by_model.values():
            if self._journal.asks_once and all(key in kept for key in keys):
                del kept[keys[0]]
        self.answers |= kept
        missing = {key: call for key, call in calls.items() if key not in kept}
        await self._send(client, missing, accept)
        outdated = {}
        for keys in by_model.values():
            answered = (key for key in keys if key in missing and key in self.answers)
            today = {self.answers[key].model for key in answered}
            for key in keys:
                if key in kept and today and kept[key].model not in today:
                    outdated[key] = calls[key]
                    del self.answers[key]
        self.resumed += len(kept) - len(outdated)
        await self._send(client, outdated, accept)

    async def _send(
        self, client: Client, calls: dict[str, ModelCall], accept: Callable[[str], object]
    ) -> None:
        """Send the calls, several at a time. Raises ModelError if the run must stop.

        The calls that are under way by then still finish, and their replies are kept.
        """
        if not calls:
            return
        self._report_progress()
        queue, count = iter(calls.items()), min(self._concurrency, len(calls))
        workers = [asyncio.create_task(self._work(client, queue, accept)) for _ in range(count)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        if self._fatal:
            raise self._fatal

    async def _work(
        self,
        client: Client,
        queue: Iterator[tuple[str, ModelCall]],
        accept: Callable[[str], object],
    ) -> None:
        """Send calls from the shared queue, one by one, until it is empty or the run must stop."""
        for key, call in queue:
            if self._fatal:
                return
            try:
                answer = await _answer(client, call)
                accept(answer.text)
            except ModelError as error:
                self.errors[key] = str(error)
                self._count_error(error)
            except ReplyError as error:
                self.errors[key] = str(error)
                self._count_error(ModelError(str(error), status=422))
            else:
                self._outages_in_a_row = self._errors_in_a_row = 0
                self.answers[key] = answer
                self._journal.add(key, answer)
            self._report_progress()

    def _count_error(self, error: ModelError) -> None:
        """Count an error, and mark it as fatal if more calls would only fail too."""
        self._errors_in_a_row += 1
        if error.status is None or error.status in (408, 429) or error.status >= 500:
            self._outages_in_a_row += 1
        if (
            error.status in _FATAL
            or self._outages_in_a_row >= _MOST_OUTAGES
            or self._errors_in_a_row >= _MOST_ERRORS
        ):
            self._fatal = error

    def _report_progress(self) -> None:
        if self._progress:
            self._progress(len(self.answers) + len(self.errors), self._total)


async def _answer(client: Client, call: ModelCall) -> ModelAnswer:
    """Send one call and return its answer, which is empty if the endpoint withheld the reply.

    A filtered reply is the prompt's failure, and not an outage that a second run would mend.
    """
    text, tool_calls, withheld = "", [], False
    try:
        reply = await transport_of(client).asend(call)
        text, tool_calls = text_or_calls(reply), [each["function"] for each in reply.tool_calls]
    except ModelError:
        withheld = call.completion.is_withheld
        if not withheld:
            raise
    reason, now = call.completion.finish_reason, time.time()
    return ModelAnswer(
        text, call.model, reason, call.seconds, withheld, now, tool_calls, call.usage
    )
