"""Which releases a user can undo, so that a page offers no button that would be refused."""

from collections.abc import Sequence
from typing import NamedTuple

from scenebook.features.history import Release, statement_of
from scenebook.features.review.users import User, can_write, in_scope
from scenebook.store.changes.undo import stands_whole, undoable
from scenebook.store.changes.unreviewed import reach_of_release
from scenebook.store.read.history import Totals, read_release
from scenebook.store.read.view import TransactionView

_MOST_READ = 200  # changes of one release


class UndoOffer(NamedTuple):
    """The ways in which a user can undo from one release.

    `totals` count the whole release, even on one scene's page. `statement` has the releases that
    the same SQL statement made. `can_return` is whether all later releases can be undone at once.
    """

    totals: Totals
    statement: range
    can_undo: bool
    can_return: bool


def undo_offers(
    stored: TransactionView, user: User, releases: Sequence[Release]
) -> dict[int, UndoOffer]:
    """Return an offer for each release, by its number."""
    open_to_undo = [each.number for each in releases if can_write(user) and not each.undone_by]
    totals = {each.number: read_release(stored, None, each.number, 0)[1] for each in releases}
    large = {number for number in open_to_undo if totals[number].changes > _MOST_READ}
    names = undoable(stored, {*open_to_undo} - large)
    # The names in a large release are not read, so it is offered only to those with no scope.
    names |= {number: set() for number in large if not user.scopes and stands_whole(stored, number)}
    offers, statement, last = {}, range(0), stored.last_release()
    for release in releases:
        number = release.number
        statement = statement if number in statement else statement_of(stored, release)
        offers[number] = UndoOffer(
            totals[number],
            statement,
            number in names and _is_in_scope(stored, user, number, names[number]),
            can_write(user) and not user.scopes and number < last,
        )
    return offers


def _is_in_scope(stored: TransactionView, user: User, release: int, names: set[str]) -> bool:
    """Return whether the user's scopes cover a release's own `names` and all that it reached."""
    if not user.scopes:
        return True
    # The names rule out most releases, and working out a reach takes far longer.
    return all(in_scope(user, name) for name in names) and all(
        in_scope(user, name) for name in reach_of_release(stored, release).scenes
    )
