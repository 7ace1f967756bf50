"""The `cause` of a change: what the library was doing when it made it."""

from typing import NamedTuple

_DEPLOYS = ("seed", "promote", "adopt", "upgrade", "downgrade", "migration")


class Cause(NamedTuple):
    """A verb and its argument, such as `rollback`, `undo 7` or `upgrade REVISION`."""

    verb: str
    argument: str = ""

    @classmethod
    def read(cls, written: str | None) -> "Cause":
        """Parse a cause as the history stores it."""
        verb, _, argument = (written or "").partition(" ")
        return cls(verb, argument)

    def __str__(self) -> str:
        return f"{self.verb} {self.argument}".strip()

    @property
    def is_deploy(self) -> bool:
        """Whether a seed, migration, promotion or adoption made the change, and not an edit."""
        return self.verb in _DEPLOYS

    @property
    def is_from_git(self) -> bool:
        """Whether a seed or a migration made the change, which was thus reviewed as code."""
        return self.is_deploy and self.verb not in ("promote", "adopt")

    @property
    def was_agreed(self) -> bool:
        """Whether the change was agreed beforehand, in git or through a rollout's guard metrics."""
        return self.is_from_git or self.verb == "guard"

    def undone(self, release: int) -> range:
        """Return the releases that `release`, which has this cause, reversed."""
        if self.verb not in ("undo", "undo-to") or not self.argument.isdecimal():
            return range(0)
        number = int(self.argument)
        return range(number, number + 1) if self.verb == "undo" else range(number + 1, release)
