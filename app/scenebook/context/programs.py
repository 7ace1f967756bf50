"""What is known of programs that start other programs, or that read an argument as code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scenebook.context.grammar import read_script
from scenebook.context.words import UNKNOWN, Word

_DEPTH = 8


class _Wrapper(NamedTuple):
    """How to find the command among the arguments of a program such as `env` or `timeout`.

    `flags` and `options` are its short options without and with an argument. `operands` counts its
    other arguments before the command.
    """

    flags: str = ""
    options: str = ""
    operands: int = 0


_WRAPPERS = {
    "builtin": _Wrapper(),
    "busybox": _Wrapper(),
    "command": _Wrapper("p"),
    "doas": _Wrapper("n", "u"),
    "env": _Wrapper("i0v", "uC"),
    "exec": _Wrapper("cl"),
    "ionice": _Wrapper("t", "cn"),
    "nice": _Wrapper("0123456789", "n"),
    "nohup": _Wrapper(),
    "setsid": _Wrapper("cfw"),
    "stdbuf": _Wrapper("", "ioe"),
    "sudo": _Wrapper("nEH", "ug"),
    "taskset": _Wrapper("ac", "", 1),
    "time": _Wrapper("pv", "f"),
    "timeout": _Wrapper("v", "ks", 1),
    "xargs": _Wrapper("0rtx", "adEILnPs"),
}
# For each interpreter, the short options that take code, and those that take something else.
_INTERPRETERS = {
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), ("ef", "Fv")),
    **dict.fromkeys(("node", "nodejs", "bun"), ("ep", "r")),
    **dict.fromkeys(("python", "pypy"), ("", "WX")),
    **dict.fromkeys(("sed", "gsed"), ("ef", "l")),
    **dict.fromkeys(("lua", "osascript", "rscript"), ("e", "l")),
    "perl": ("eE", "I"),
    "php": ("rfBRE", "cd"),
    "ruby": ("e", "CIr"),
}
_SHELLS = {"sh", "bash", "rbash", "dash", "ash", "ksh", "mksh", "zsh", "source", "."}
# Any argument of these may be read as a shell command or as SQL, on this machine or another.
_TAKE_NO_VALUE = {"ssh", "sqlite", "psql", "mysql", "tmux", "screen"}
# Bash evaluates the subscript in a variable's name, so that `read 'a[$(b)]'` runs b.
_TAKE_NAMES = {"read", "unset", "export", "wait", "getopts"}
_OPAQUE = re.compile(
    r"alias|bind|chroot|chrt|compgen|complete|coproc|csh|declare|enable|fc|fish|flock|hash|jobs|let"
    r"|local|ltrace|mapfile|nsenter|parallel|pwsh|readarray|readonly|runuser|script|strace|su|tcsh"
    r"|trap|typeset|unshare|watch"
    # Keywords and assignments, where the grammar took them for a program's name.
    r"|case|do|elif|else|for|function|if|select|then|until|while|[!{]|\[\[|(?s:.*=.*)"
)
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


class Invocation(NamedTuple):
    """A program with its arguments. `lead` holds the words of the wrappers that start it.

    A call `in_shell` is started by `sh` or `eval`: whoever allows those allows anything.
    """

    words: Sequence[Word]
    lead: Sequence[Word] = ()
    in_shell: bool = False

    @property
    def shown(self) -> str:
        return " ".join(word.text for word in self.words)


def program_name(path: str) -> str:
    """Return a program's file name in lower case: some file systems find `rm` as `RM`."""
    return path.rpartition("/")[2].casefold()


@dataclass
class Invocations:
    """Every program that a script's commands start, directly or through other programs.

    `doubts` names constructs that no `allow` rule can cover, and `unclear` the commands that may
    start programs that are not in `found`. `misused` names the places where a placeholder's value
    would be code. `fed` names the interpreters whose code comes from elsewhere in the script, and
    so perhaps from a value.
    """

    found: list[Invocation] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unclear: list[str] = field(default_factory=list)
    misused: list[str] = field(default_factory=list)
    fed: list[str] = field(default_factory=list)

    def add(self, call: Invocation, depth: int = 0) -> None:
        """Record a program, and the programs that it starts in turn."""
        if not call.words:
            return
        self.found.append(call)
        first, *arguments = call.words
        name = program_name(first.text)
        family = name.rstrip("0123456789.") or name
        if first.values:
            self.misused.append("as the program to run")
        elif not first.known:
            self.unclear.append(f"a program named by {first.text[:60]!r}")
        elif depth == _DEPTH:
            self.unclear.append(f"more than {_DEPTH} programs that start one another")
        elif _OPAQUE.fullmatch(name) or _evaluates(name, arguments):
            self._unclear(call)
        elif name in _WRAPPERS:
            self._wrapper(call, name, depth)
        elif name == "find":
            self._find(call, depth)
        elif name == "eval":
            self._code(call, [word for word in arguments if word.text != "--"], depth)
        elif family in _SHELLS:
            self._shell(call, depth)
        elif family in _INTERPRETERS:
            self._interpreter(call, *_INTERPRETERS[family])
        elif family in _TAKE_NO_VALUE and any(map(_may_be_code, arguments)):
            self.misused.append(f"in an argument of {name}, which may read it as code")

    def _unclear(self, call: Invocation) -> None:
        self.unclear.append(repr(call.shown[:60]))

    def _start(self, call: Invocation, index: int, words: Sequence[Word], depth: int) -> None:
        """Record the command `words`, which `call` starts after its first `index` words."""
        self.add(Invocation(words, [*call.lead, *call.words[:index]], call.in_shell), depth + 1)

    def _wrapper(self, call: Invocation, name: str, depth: int) -> None:
        """Skip the options of a wrapper such as `env`, and record the command that it starts."""
        flags, options, operands = _WRAPPERS[name]
        words, index, replaced = call.words, 1, None
        if name == "command" and [word.text for word in words[1:2]] in (["-v"], ["-V"]):
            return None
        while index < len(words) and words[index].is_option:
            option, index = words[index].text, index + 1
            if option == "--":
                break
            if rest := option[1:].lstrip(flags):
                if rest[0] not in options:
                    return self._unclear(call)
                if len(rest) == 1:  # its argument is the next word
                    index += 1
                if rest[0] == "I" and index <= len(words):
                    replaced = rest[1:] or words[index - 1].text
        index += operands
        while name in ("env", "sudo") and index < len(words) and "=" in words[index].text:
            self.doubts.append("an assignment")
            if words[index].values:
                self.misused.append("in an assignment")
            index += 1
        if not all(word.known for word in words[:index]):
            return self._unclear(call)
        inner = words[index:]
        if name == "xargs" and inner:
            inner = _replacing(replaced, inner) if replaced else [*inner, UNKNOWN]
        return self._start(call, index, inner, depth)

    def _find(self, call: Invocation, depth: int) -> None:
        """Record the commands that `find` starts with `-exec` and the like."""
        start = None
        for index, word in enumerate([*call.words, Word(";")]):
            if word.value_is_option or (word.values and start and word.text in (";", "+")):
                self.misused.append("where find would read it as an action")
            elif not word.known and not re.fullmatch(r"[\w./][\w./*?-]*|\*[\w*]*\.\w+", word.text):
                self._unclear(call)  # it may turn into -exec
            elif start is None:
                start = index + 1 if word.text in _FIND_ACTIONS else None
            elif word.text == ";" or (word.text == "+" and call.words[index - 1].text == "{}"):
                self._start(call, start, _replacing("{}", call.words[start:index]), depth)
                start = None

    def _shell(self, call: Invocation, depth: int) -> None:
        """Record the code or the script file that a shell such as `sh` runs."""
        words, index, letters = call.words, 1, ""
        while index < len(words) and words[index].text.startswith(("-", "+")):
            option, index = words[index], index + 1
            if option.text == "--version":
                return None
            if option.values or not re.fullmatch(r"[-+][celuvx]*o?|--no(rc|profile)", option.text):
                return self._unclear(call)
            if not option.text.startswith("--"):
                letters += option.text
            if option.text.endswith("o"):  # as in `-o pipefail`
                index += 1
        if index >= len(words) or _is_input(words[index].text):
            self.unclear.append(f"a {words[0].text} that reads commands from its input")
        elif not all(word.known for word in words[:index]):
            self._unclear(call)
        elif "c" in letters or words[index].values or not words[index].known:
            self._code(call, [words[index]], depth)
        else:
            self.found.append(Invocation(words[index:], in_shell=True))
        return None

    def _code(self, call: Invocation, words: Sequence[Word], depth: int) -> None:
        """Parse `words` as the shell code that `call` runs, and record its commands."""
        if any(word.values for word in words):
            self.misused.append(f"in the code that {call.words[0].text} runs")
        elif not all(word.known for word in words):
            self._unclear(call)
        else:
            parsed = read_script(" ".join(word.text for word in words), {})
            self.unclear += parsed.unclear
            for command in parsed.commands:
                self.add(Invocation(command, in_shell=True), depth + 1)

    def _interpreter(self, call: Invocation, code_options: str, other_options: str) -> None:
        """Check that no value can become code for an interpreter such as `python` or `awk`.

        Its code is the first operand, and the argument of each of `code_options`.
        """
        code: list[Word] = []
        has_program = takes_code = takes_other = False
        for word in call.words[1:]:
            if has_program and not code_options:
                break
            brings_code = bool(code_options) and bool(
                re.match(rf"-[^-]*?[{code_options}]|--(eval|print|exp|source|file)", word.text)
            )
            if takes_other and not word.value_is_option:
                takes_other = False
            elif word.is_option and not takes_code and word.text != "-":
                code.append(word)
                has_program |= word.text in ("--version", "-V")
                takes_code = brings_code and "=" not in word.text
                takes_other = not brings_code and (
                    word.text[-1] in other_options or bool(re.fullmatch("--[^=]+", word.text))
                )
                has_program |= brings_code and not word.text[-1].isalpha()
            elif takes_code or not has_program:
                code.append(word)
                has_program, takes_code = True, False
        if any(map(_may_be_code, code)):
            self.misused.append(f"in the code or options of {call.words[0].text}")
        elif not has_program or any(not word.known or _is_input(word.text) for word in code):
            self.fed.append(repr(call.shown[:60]))


def _may_be_code(word: Word) -> bool:
    """Return whether a word holds a placeholder's value that is more than digits."""
    return not all(re.fullmatch("[0-9]+", value) for value in word.values)


def _is_input(path: str) -> bool:
    """Return whether a path names standard input or another open descriptor."""
    return path == "-" or bool(re.search(r"(^|/)(stdin|fd/+[0-9]+)$", path))


def _replacing(placeholder: str, words: Sequence[Word]) -> list[Word]:
    """Mark as unknown the words in which `xargs` or `find` will replace `placeholder`."""
    return [word._replace(known=False) if placeholder in word.text else word for word in words]


def _evaluates(name: str, arguments: Sequence[Word]) -> bool:
    """Return whether a usually harmless program may run a command with these arguments."""
    if name in _TAKE_NAMES:
        return any(word.values or not word.known or "[" in word.text for word in arguments)
    if name == "printf":
        return any(
            word.text.startswith("-v") or not (word.known or word.text.startswith("%"))
            for word in arguments[:1]
        )
    if name in ("test", "["):
        names_variable = any(word.text == "-v" for word in arguments[:-1])
        return names_variable or not all(word.known for word in arguments)
    if name == "git":  # `git -c` can define an alias, a pager or a hook
        previous = ""
        for word in arguments:
            if previous == "-c" and (
                word.values or not word.known or "alias." in word.text.lower()
            ):
                return True
            if not word.is_option and not previous.startswith("-"):
                break
            previous = word.text
    return False
