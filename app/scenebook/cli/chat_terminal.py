"""The terminal of `scenebook chat`: reads messages, and shows an agent's answers and steps."""

import asyncio
import json
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from scenebook.agents import Run, Step
from scenebook.cli import output
from scenebook.errors import ScenebookError

T = TypeVar("T")


class Terminal:
    """Connects an agent to the keyboard and the screen.

    The keyboard is read on the main thread, where Ctrl-C arrives. The agent has an event loop on
    another thread, since a browser must be served while its user logs in between two messages.
    """

    def __init__(self, show_steps: bool, as_json: bool) -> None:
        self._show_steps = show_steps
        self._as_json = as_json
        self.interactive = sys.stdin.isatty()
        self._streamed = self._line_open = False
        self._questions: SimpleQueue[tuple[str, Future[bool]] | None] = SimpleQueue()
        self._resources = AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._wait(self._resources.aclose())
        self._wait(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def enter(self, resource: AbstractAsyncContextManager[Any]) -> None:
        """Open a resource on the agent's event loop. It is closed with the terminal."""
        self._wait(self._resources.enter_async_context(resource))

    def converse(self, run: Callable[..., Coroutine[Any, Any, Run]], only: str | None) -> bool:
        """Answer each message with `run`, and return whether the command should exit with 0.

        With `only`, that is the one message. At an interactive prompt, a failure is reported and
        the chat goes on.
        """
        prompted = only is None and self.interactive
        messages = self._messages() if only is None else [only]
        history: list[dict[str, str]] = []
        succeeded = True
        for message in messages:
            self._streamed = False
            try:
                result = self._wait(run(message, history=history, on_step=self._step))
            except (ScenebookError, KeyboardInterrupt) as error:
                self._end_line()
                if not prompted:
                    raise
                if isinstance(error, KeyboardInterrupt):
                    output.say("\nStopped.", "dim")
                else:
                    output.fail(str(error))
                continue
            self._show(result)
            if not prompted and result.status not in ("done", "needs_user"):
                succeeded = False
            history.append({"role": "user", "content": message})
            history.append({"role": "assistant", "content": result.answer})
        return succeeded

    def stream(self, text: str) -> None:
        """Print the next piece of an answer."""
        self._streamed, self._line_open = True, not text.endswith("\n")
        output.print_text(text)
        sys.stdout.flush()

    async def confirm(self, question: str) -> bool:
        """Ask the user a yes-or-no question for the agent. With no terminal, the answer is no."""
        if not self.interactive:
            output.warn(f"{question} Declined, with no terminal to ask. --yes allows it.")
            return False
        answer: Future[bool] = Future()
        self._questions.put((question, answer))
        return await asyncio.wrap_future(answer)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the agent's loop, asking the user its questions until it ends."""
        questions = self._questions = SimpleQueue()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: questions.put(None))
        try:
            for question, answer in iter(questions.get, None):
                typed = _read_line(f"{output.visible(question)} [y/N] ") or ""
                answer.set_result(typed.strip().lower() in ("y", "yes"))
            return future.result()
        finally:
            future.cancel()

    def _messages(self) -> Iterator[str]:
        """Yield each message that the user types, or each line of a pipe."""
        if not self.interactive:
            yield from filter(None, (line.removeprefix("\ufeff").strip() for line in sys.stdin))
            return
        with suppress(ImportError):
            import readline  # noqa: F401  (gives input() editing and history)
        output.say("Ctrl-C stops an answer, and Ctrl-D ends the chat.", "dim")
        while (line := _read_line("\n> ")) not in (None, "/exit", "/quit"):
            if line and line.strip():
                yield line

    def _show(self, run: Run) -> None:
        """Print a finished run's answer, unless it was streamed already."""
        if self._as_json:
            output.print_json(run)
        elif not self._streamed:
            self.stream(run.answer)
        self._end_line()
        if (last := run.trace[-1]).kind == "guard" and last.name == "length":
            output.warn(f"{last.output} Raise it with --set max_tokens=N.")

    def _step(self, step: Step) -> None:
        """Print one line about a finished step, if `--steps` was given."""
        if not self._show_steps:
            return
        self._end_line()
        if step.kind == "model":
            version = f"@{step.version}" if step.version else ""
            line = f"{step.scene}{version}  {step.seconds:.1f} s  {step.error or step.usage}"
        else:
            shown = json.dumps(step.input, ensure_ascii=False, default=str)
            given = "" if step.input is None else shown
            line = f"{step.name} {given[:100]}".strip() + f": {step.error or step.output}"
        line = " ".join(line.split())
        style = "yellow" if step.error or step.kind == "guard" else "dim"
        if len(line) > 200:
            line = f"{line[:200]}…"
        output.say(f"  {step.kind:<5} {line}", style)

    def _end_line(self) -> None:
        """Finish the line that a streamed answer has left open."""
        if self._line_open:
            print(flush=True)
        self._line_open = False


def _read_line(prompt: str) -> str | None:
    """Return a typed line, or None at the end of input. A redirected stdout gets no prompt."""
    try:
        if sys.stdout.isatty():
            return input(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)
        return input()
    except EOFError:
        print(file=sys.stderr)
        return None
