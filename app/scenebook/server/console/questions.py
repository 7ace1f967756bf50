"""Asking before a change: it is made only if it still does what its user was shown."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, get_args

from scenebook.errors import BreakingChangeError
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.operations import Operation
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry
from scenebook.server.console.frame import Posted
from scenebook.store.changes.impact import Effect, Kind


class Question(NamedTuple):
    """A dry run, for a page to show. `is_renewed`: the user had agreed to something else."""

    outcome: Outcome
    is_renewed: bool = False

    @property
    def fingerprint(self) -> str:
        """To agree to ask for approval is not to agree to go live."""
        return self.outcome.impact.fingerprint + "-review" * self.outcome.needs_review

    @property
    def effects(self) -> list[Effect]:
        """The gravest first, since a page lists only so many."""
        return sorted(
            self.outcome.impact.effects,
            key=lambda each: (not each.breaking, bool(each.after), each.before == each.after),
        )

    @property
    def counts(self) -> list[tuple[str, int]]:
        counts = Counter(each.kind for each in self.outcome.impact.effects)
        return [(kind, counts[kind]) for kind in get_args(Kind) if counts[kind]]

    @property
    def disabled(self) -> list[str]:
        scenes = (each for each in self.effects if each.kind in ("scene", "variant"))
        return [each.ref for each in scenes if each.after is None]

    @property
    def newly_asks(self) -> list[str]:
        """What the user must vouch that the code sends."""
        breaking = (each for each in self.effects if each.breaking)
        return sorted({asked for each in breaking for asked in each.newly_asks})


def ask(prompts: Registry, user: User, steps: Sequence[Operation]) -> Question:
    return Question(make_change(prompts, user, steps, allow_breaking=True, dry_run=True))


def change_or_ask(
    prompts: Registry,
    user: User,
    steps: Sequence[Operation],
    form: Posted,
    is_expected: Callable[[Outcome], bool] = lambda _: False,
) -> Outcome | Question:
    """`is_expected` tells of an outcome that the button's own words have already described."""
    question = ask(prompts, user, steps)
    is_agreed = form["fingerprint"] == question.fingerprint
    if is_agreed or is_expected(question.outcome):
        change = partial(make_change, fingerprint=question.outcome.impact.fingerprint)
        with suppress(BreakingChangeError):
            is_ready = is_agreed and "breaking" in form
            return change(prompts, user, steps, note=form.note, allow_breaking=is_ready)
    return question._replace(is_renewed=bool(form["fingerprint"]) and not is_agreed)
