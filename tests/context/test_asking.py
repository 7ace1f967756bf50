"""The Workspace of the command line, on a terminal and off one."""

import os
import pty
import sys

import pytest
import typer

from scenebook import InjectionError
from scenebook.cli.workspace import workspace_from
from tests.context.scenes import scene


@pytest.fixture
def answer(monkeypatch, capsys):
    """Puts a terminal on stdin, and types a line into it."""
    keyboard, terminal = pty.openpty()

    def type_line(line):
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        os.write(keyboard, line)

    with os.fdopen(terminal) as stdin:
        yield type_line
    os.close(keyboard)


def test_a_terminal_is_shown_the_command_with_no_control_character(root, answer, capsys):
    answer(b"y\n")
    prompt = scene("<<#shell echo <<a>>>>", workspace_from(root, [], False))
    assert prompt.render(a="\x1b[2K\rb").user == "\x1b[2K\rb"
    assert "  $ echo '\\x1b[2K\\rb'\nRun it? [y/N]" in capsys.readouterr().err


@pytest.mark.parametrize("line", [b"\n", b"n\n", b"\x04"])
def test_anything_but_yes_refuses(root, answer, line):
    answer(line)
    with pytest.raises(InjectionError, match="not approved"):
        scene("<<#shell echo a>>", workspace_from(root, [], False)).render()


def test_without_a_terminal_only_the_options_approve(root):
    for allow, yes in ((["echo"], False), ([], True)):
        assert scene("<<#shell echo a>>", workspace_from(root, allow, yes)).render().user == "a"
    with pytest.raises(InjectionError, match="--allow PREFIX or --yes"):
        scene("<<#shell echo a>>", workspace_from(root, [], False)).render()


def test_the_options_need_a_folder(root):
    assert workspace_from(None, [], False) is None
    with pytest.raises(typer.BadParameter, match="needs --workspace DIR"):
        workspace_from(None, ["echo"], False)
    with pytest.raises(InjectionError, match="is not a folder"):
        workspace_from(root / "missing", [], False)
