"""Settles a deploy's held alias in favour of what the database has."""

from dataclasses import dataclass

from scenebook.errors import ConflictError, ForbiddenError
from scenebook.features.changes import Consent, Operation, changing
from scenebook.features.review.changes import require_scope
from scenebook.features.review.users import User
from scenebook.runtime.registry import Registry
from scenebook.store.changes.proposal import Proposal
from scenebook.store.changes.release import ReleaseWriter
from scenebook.store.changes.seed_memory import SeedMemory
from scenebook.store.read.seeds import holds


@dataclass(frozen=True)
class _KeepAlias(Operation):
    alias: str

    def propose(self, proposal: Proposal) -> None:
        held = holds(proposal.stored).get(self.alias)
        if held is None or held.version:
            raise ConflictError(f"No change to an alias {self.alias!r} is being held.")
        SeedMemory(proposal).remember(self.alias, held._replace(held=False))


def keep_alias(registry: Registry, user: User, alias: str) -> None:
    """Leave an alias as it is, as `seed --keep` does. Nothing that is served changes.

    Raises ForbiddenError unless the user is an editor whose scope covers the alias.
    """
    if not user.can_edit:
        raise ForbiddenError("It takes an editor to decline a deploy's change to an alias.")
    require_scope(user, [alias])
    writer = ReleaseWriter(user.name, None)
    with changing(registry) as connection:
        writer.apply(writer.plan(connection, [_KeepAlias(alias)]), Consent())
