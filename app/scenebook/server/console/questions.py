"""Asks before a change, and makes it only if it still does what its user was shown."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from scenebook import Effect
from scenebook.features import drafts
from scenebook.features.calls.replay import Replay, replay_if_calls, sides_to_replay
from scenebook.features.candidates import Sides, as_json
from scenebook.features.changes import Kind, PlannedChange
from scenebook.features.evaluation.runs import Evidence, evidence_for
from scenebook.features.history import what_changed
from scenebook.features.review.changes import Outcome, make_change
from scenebook.features.review.operations import JsonOperation
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry
from scenebook.server.console.frame import Posted


class Question(NamedTuple):
    """The dry run of a change, for a page that asks the user to confirm it.

    `is_renewed` is set if the user had agreed to something else, and `news` then says who has
    changed what since. `replay` is what the change does to recent calls, and `evidence` is how it
    did on the stored cases.
    """

    outcome: Outcome
    is_renewed: bool = False
    news: str = ""
    replay: Replay | None = None
    evidence: Evidence | None = None
    steps: Sequence[JsonOperation] = ()

    @property
    def shown_at(self) -> str:
        """The present time, which the form sends back so that later changes can be named."""
        return datetime.now(UTC).isoformat()

    @property
    def consent_fields(self) -> dict[str, str]:
        """The hidden fields with which a form agrees to exactly this change.

        `asks_review` is among them, since agreeing to ask for approval is not agreeing to go live.
        """
        asks_review = "yes" if self.outcome.needs_review else ""
        return {"fingerprint": self.outcome.impact.fingerprint, "asks_review": asks_review}

    def is_answered_by(self, form: Posted) -> bool:
        """Return whether a posted form agrees to exactly this change."""
        return all(form[name] == value for name, value in self.consent_fields.items())

    @property
    def effects(self) -> list[Effect]:
        """The change's effects, the gravest first, since a page lists only so many."""
        return sorted(
            self.outcome.impact.effects,
            key=lambda each: (not each.breaking, bool(each.after), each.before == each.after),
        )

    @property
    def operations_json(self) -> str | None:
        """The operations as JSON, for a link that tests them; None if they publish a text.

        New text is tested from the editor instead.
        """
        has_text = any(step.op == "publish" for step in self.steps)
        return None if has_text else json.dumps(as_json(self.steps))

    @property
    def loses_changes(self) -> bool:
        """Whether the change would drop lines that somebody else has added."""
        return drafts.loses_changes(self.outcome.impact)

    @property
    def counts(self) -> list[tuple[str, int]]:
        """The number of effects of each kind, such as [("scene", 2), ("alias", 1)]."""
        counts = Counter(each.kind for each in self.outcome.impact.effects)
        return [(kind, counts[kind]) for kind in get_args(Kind) if counts[kind]]

    @property
    def disabled(self) -> list[str]:
        """The scenes and variants that the change leaves with no active version."""
        scenes = (each for each in self.effects if each.kind in ("scene", "variant"))
        return [each.ref for each in scenes if each.after is None]

    @property
    def new_variables(self) -> list[str]:
        """The new required variables, which the user must confirm that the code sends."""
        breaking = (each for each in self.effects if each.breaking)
        return sorted({asked for each in breaking for asked in each.newly_asks})


def ask(prompts: Registry, user: User, steps: Sequence[JsonOperation]) -> Question:
    """Plan a change without making it, and return the question to show."""
    asked: list[tuple[Question, Sides | None]] = []

    def proceed(outcome: Outcome, planned: PlannedChange) -> bool:
        """Keep the plan as a question, and stop the change from being made."""
        question = Question(outcome, evidence=evidence_for(planned, user), steps=steps)
        asked.append((question, sides_to_replay(prompts, planned)))
        return False

    make_change(prompts, user, steps, allow_breaking=True, dry_run=True, proceed=proceed)
    question, sides = asked[0]
    return question._replace(replay=replay_if_calls(prompts, sides, user))


def change_or_ask(
    prompts: Registry,
    user: User,
    steps: Sequence[JsonOperation],
    form: Posted,
    is_expected: Callable[[Outcome], bool] = lambda _: False,
) -> Outcome | Question:
    """Make the change if the form confirms it, or else return the confirmation to show.

    `is_expected` returns True for an outcome that needs no confirmation, such as saving a draft.
    """
    asked: list[tuple[Question, Sides | None]] = []

    def proceed(outcome: Outcome, planned: PlannedChange) -> bool:
        """Return whether the change may be made. If not, keep its plan as a question."""
        is_agreed = Question(outcome).is_answered_by(form)
        if any(effect.breaking for effect in outcome.impact.effects):
            goes_ahead = is_agreed and "breaking" in form
        else:
            goes_ahead = is_agreed or is_expected(outcome)
        if not goes_ahead:
            is_renewed = bool(form["fingerprint"]) and not is_agreed
            news = _who_changed_what(planned, form) if is_renewed else ""
            evidence = evidence_for(planned, user)
            question = Question(outcome, is_renewed, news, evidence=evidence, steps=steps)
            asked.append((question, sides_to_replay(prompts, planned)))
        return goes_ahead

    made = make_change(
        prompts,
        user,
        steps,
        note=form.note,
        allow_breaking=True,
        replaces=form.number("revises"),
        proceed=proceed,
    )
    if not asked:
        return made
    # Replayed only now, since `proceed` runs under the writers' lock.
    question, sides = asked[0]
    return question._replace(replay=replay_if_calls(prompts, sides, user))


def _who_changed_what(planned: PlannedChange, form: Posted) -> str:
    """Say who has changed the planned scenes since the form's page was shown."""
    try:
        return what_changed(planned, datetime.fromisoformat(form["shown_at"]).astimezone(UTC))
    except (ValueError, OverflowError):  # a page from before the server was upgraded
        return ""
