"""Decides whether a command is denied, allowed, or in need of someone's approval."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence

from scenebook.context.command import Command
from scenebook.context.programs import Invocation, program_name
from scenebook.context.result import RefusedError
from scenebook.context.words import Word
from scenebook.errors import InjectionError

Rule = Sequence[str]


class Policy:
    """A Workspace's `allow` and `deny` rules, each of which is the first words of a command."""

    def __init__(self, allow: Iterable[str], deny: Iterable[str]) -> None:
        self._allow = _rules("allow", allow)
        self._deny = _rules("deny", deny)

    def objection(self, command: Command) -> str | None:
        """Return why a command needs approval, or None if `allow` covers it.

        Raises RefusedError if a deny rule may apply.
        """
        for rule in self._deny:
            for call in command.calls:
                if verb := _denies(rule, call.words):
                    raise RefusedError(
                        f"{call.shown[:200]!r} {verb} the deny rule {shlex.join(rule)!r}. "
                        "Change the command, or the rule."
                    )
        if self._deny and command.unclear:
            raise RefusedError(
                f"The deny rules cannot be checked against {command.unclear[0]}. Write the "
                "command more plainly, or move it into a script."
            )
        if beyond := [*command.unclear, *command.doubts]:
            return f"no allow rule can cover {beyond[0]}"
        objections = (self._objection_to(call) for call in command.calls if not call.in_shell)
        return next(filter(None, objections), None)

    def _objection_to(self, call: Invocation) -> str | None:
        """Return why no allow rule covers one program with its arguments, or None."""
        spelled = [len(rule) for rule in self._allow if _starts(call.words, rule)]
        spelled += [
            len(rule) - len(call.lead)
            for rule in self._allow
            if len(rule) > len(call.lead) and _starts([*call.lead, *call.words], rule)
        ]
        if not spelled:
            return f"{call.shown[:200]!r} matches no allow rule"
        # No option of echo does harm, and printf takes none after its format.
        takes_options = call.words[0].text not in ("echo", "printf")
        for index, word in enumerate(call.words):
            if index >= max(spelled):
                if word.has_variable:
                    return f"{word.text[:60]} reads a variable, which an allow rule must spell out"
                if word.value_is_option and takes_options:
                    return (
                        f"the value in {word.text[:60]!r} would be read as an option (write -- "
                        "before the placeholder, or --end-of-options if it is a Git revision)"
                    )
            if word.text in ("--", "--end-of-options") and not word.values:
                takes_options = False
        return None


def _rules(name: str, written: Iterable[str]) -> list[Rule]:
    """Split each rule into words. `name` is "allow" or "deny", for the error message."""
    if isinstance(written, str):
        raise InjectionError(f"{name} takes a list of commands. Write {name}=[{written!r}].")
    rules: list[Rule] = []
    for text in written:
        try:
            words = shlex.split(text)
        except ValueError:
            words = []
        if not words or any(re.fullmatch(r"[|&;]+|(.*:)?\*", word) for word in words):
            raise InjectionError(
                f"The {name} rule {text!r} is not the start of one command. Give its first whole "
                "words, with no wildcard or open quote, as in 'git diff'."
            )
        rules.append(words)
    return rules


def _starts(words: Sequence[Word], rule: Rule) -> bool:
    return [word.text for word in words[: len(rule)]] == list(rule)


def _denies(rule: Rule, words: Sequence[Word]) -> str | None:
    """Return "matches" or "may turn out to match" if a deny rule applies, and else None.

    A deny rule names a program, under any path, and arguments, in any place and order.
    """
    if program_name(words[0].text) != program_name(rule[0]):
        return None
    wanted = {form for text in rule[1:] for form in _forms(text)}
    given = {form for word in words[1:] for form in _forms(word.text)}
    given |= {form.partition("=")[0] for form in given}
    if wanted <= given:
        return "matches"
    # A word that is not known yet could be the missing one, unless another subcommand came first.
    lacks_operand = any(not form.startswith("-") for form in wanted - given)
    follows_option = False
    for word in words[1:]:
        if not word.known:
            return "may turn out to match"
        if lacks_operand and not (word.is_option or follows_option or word.text in rule):
            break
        follows_option = word.is_option
    return None


def _forms(argument: str) -> list[str]:
    """Return an argument's normal forms: `-rf` is `-r` and `-f`, and `./a` is `a`."""
    if re.fullmatch("-[A-Za-z]+", argument):
        return [f"-{letter}" for letter in argument[1:]]
    return [posixpath.normpath(argument)]
