"""Runs a command that the policy has allowed, within a time and an output limit."""

import os
import selectors
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from scenebook.context.command import Command
from scenebook.context.result import InjectionResult, RefusedError

_STOP_CHECK_SECONDS = 0.05


def find_bash() -> str:
    """Return the path of Bash. Commands are checked as Bash, so no other shell may run them."""
    bash = shutil.which("bash") or shutil.which("bash", path=os.defpath)
    if os.name != "posix" or bash is None:
        raise RefusedError("Commands need Bash on a POSIX system. Install it, or use an injector.")
    return str(Path(bash).absolute())


def run(
    bash: str, command: Command, folder: Path, timeout: float, cap: int, stop: threading.Event
) -> InjectionResult:
    """Run a command in `folder`, and return its output with a mark for a cut, timeout or failure.

    The command and its children are killed after `timeout` seconds, after `cap` bytes of output, or
    when `stop` is set.
    """
    # With -p, Bash takes no functions, options or start-up file from the environment.
    arguments = ["--norc", "-p", "-c", "--", command.script, "bash", *command.values]
    try:
        process = subprocess.Popen(
            [b"bash", *(each.encode() for each in arguments)],
            executable=bash,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise RefusedError(f"Bash could not be started in {folder}: {error.strerror}.") from None
    with process:
        try:
            out, err, finished = _collect(process, time.monotonic() + timeout, cap, stop)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    result = InjectionResult()
    lines = [_text(out[:cap])]
    shown = repr(command.shown[:200])
    if len(out) > cap:
        lines.append(f"[output cut at {cap:,} bytes]")
        result.add_problem(f"The output of {shown} was cut at {cap:,} bytes (max_output_bytes).")
    elif not finished:
        lines += [_text(err[:cap]), f"[timed out after {timeout:g} s]"]
        result.add_problem(f"{shown} timed out after {timeout:g} s (timeout), and was ended.")
    elif status := process.returncode:
        lines.append(_text(err[:cap]))
        if len(err) > cap:
            lines.append(f"[stderr cut at {cap:,} bytes]")
        ending = f"exit status {status}" if status > 0 else f"ended by signal {-status}"
        lines.append(f"[{ending}]")
        result.notices.append(f"{shown} failed: {ending}.")
        result.failed = True
    result.pieces.append("\n".join(filter(None, lines)))
    return result


def _collect(
    process: subprocess.Popen[bytes], deadline: float, cap: int, stop: threading.Event
) -> tuple[bytearray, bytearray, bool]:
    """Return stdout and stderr, each to a little past `cap`, and whether the command finished."""
    assert process.stdout and process.stderr
    out, err = bytearray(), bytearray()
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, out)
        pipes.register(process.stderr, selectors.EVENT_READ, err)
        while (left := deadline - time.monotonic()) > 0 and len(out) <= cap and not stop.is_set():
            wait = min(left, _STOP_CHECK_SECONDS)
            if not pipes.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(wait)
                    return out, err, True
                continue
            for key, _ in pipes.select(wait):
                if not (chunk := os.read(key.fd, 65536)):
                    pipes.unregister(key.fileobj)
                elif len(key.data) <= cap:
                    key.data.extend(chunk)
    return out, err, False


def _text(data: bytearray) -> str:
    """Decode output and drop its final line breaks, as the shell's own $(...) does."""
    return data.decode(errors="replace").rstrip("\n")
