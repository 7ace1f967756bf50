"""Proposes to erase a version's text from every table."""

from collections.abc import Iterator

from sqlalchemy import Text, cast, or_, select

from scenebook.errors import ConflictError, ScenebookError, SceneNotFoundError, quoted
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.references import Reference
from scenebook.prompts.source import Entry, follow_aliases, resolve
from scenebook.store.changes import guard
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.proposal import Proposal
from scenebook.store.read import catalog
from scenebook.store.read.seeds import SeedRecord, purge_key, traces_of
from scenebook.store.schema.columns import holds_any
from scenebook.store.schema.rules import REVISIONS
from scenebook.store.schema.tables import changes, deleted, metadata, requests, templates
from scenebook.store.schema.upgrades import has_table

_SHORTEST_PART = 16  # a shorter text is found inside another by chance
_DELETED = (
    f"SELECT {catalog.content_sql('d')} FROM prompt_deleted d"
    " WHERE scene = :scene AND version = :number"
)


def propose_purge(proposal: Proposal, reference: Reference) -> tuple[str, int]:
    """Propose to erase a version, and return its scene and number.

    A DELETE may already have moved the version to prompt_deleted, and it is erased there too.
    """
    scene, number = reference.scene, reference.selector
    if not isinstance(number, int):
        raise ScenebookError(
            f"Purging is for good, so name the version by number, as in '{scene}@2'."
        )
    kept = proposal.stored.rows(_DELETED, {"scene": scene, "number": number})
    if (proposal.entry(scene) or Entry()).target is not None:  # it may have been renamed
        if kept:
            proposal.purged.append((scene, number))
        scene, _ = follow_aliases(proposal, scene)
        kept = [*kept, *proposal.stored.rows(_DELETED, {"scene": scene, "number": number})]
    contents = [Content._make(row) for row in kept]
    try:
        definition = resolve(proposal, reference)
    except SceneNotFoundError:
        if not contents:
            raise
    else:
        contents.append(definition.content)
        proposal.remove(definition)
        guard.check_removed(proposal)
        if effects := Assessment(proposal).effects:
            effect = effects[0]
            raise ConflictError(
                f"Purging {definition.ref!r} would break {effect.before!r}, which is in use and "
                "includes it. Put another version in its place first."
            )
    proposal.purged.append((scene, number))
    for content in contents:
        _follow_copies(proposal, content)
    return scene, number


def _follow_copies(proposal: Proposal, content: Content) -> None:
    """Warn of other versions and notes that hold the purged text.

    A text of which no copy is left is noted as purged, and erased from closed requests.
    """
    with_a_key: set[tuple[str, int]] = set()
    gone = []
    for field, text in traces_of(content):
        is_whole = text in content.texts
        copies = set() if field == "content" else _holding(proposal, text, whole=is_whole)
        if not copies:
            proposal.seed_records[purge_key(text)] = SeedRecord()
            gone.append(text)
        elif is_whole:
            proposal.warnings.append(
                f"The same {field} is still in {_named(copies)}. If the secret is in that text, "
                "purge each of them too."
            )
        else:
            with_a_key |= copies
    if with_a_key:
        proposal.warnings.append(
            f"What looks like a key in this version is also in {_named(with_a_key)}. "
            "Purge each of them too."
        )
    _erase_from_requests(proposal, gone)
    proposal.purged_traces += gone
    keys = [text for field, text in traces_of(content) if field != "content"]
    if noted := _notes_holding(proposal, [key for key in keys if len(key) >= _SHORTEST_PART]):
        proposal.warnings.append(
            f"Text from this version is also in the notes of {', '.join(noted)}, which are never "
            "erased. Replace the secret."
        )


def erase_from_features(proposal: Proposal) -> None:
    """Have each feature erase what it holds of the purged versions.

    A feature offers this by putting a function under `erase_purged` in its table's `info`. It gets
    the purged texts, keys and content digests, and then the versions' references.
    """
    connection = proposal.stored.connection
    telling = [text for text in proposal.purged_traces if len(text) >= _SHORTEST_PART]
    refs = [f"{scene}@{number}" for scene, number in proposal.purged]
    for table in metadata.tables_of(*REVISIONS):
        if "erase_purged" in table.info and has_table(connection, table):
            table.info["erase_purged"](connection, telling, refs)


def _notes_holding(proposal: Proposal, texts: list[str]) -> list[str]:
    """Return the releases and requests whose note or reason holds one of the texts."""
    if not texts:
        return []
    places = [("release", changes.c.release, [changes.c.note])]
    if has_table(proposal.stored.connection, requests):
        places.append(("request", requests.c.number, [requests.c.note, requests.c.reason]))
    found: list[str] = []
    for kind, number, columns in places:
        holds = holds_any(proposal.stored.connection, columns, texts)
        rows = proposal.stored.rows(select(number).where(holds).distinct().order_by(number))
        found += (f"{kind} {each}" for (each,) in rows)
    return found


def _erase_from_requests(proposal: Proposal, texts: list[str]) -> None:
    """Erase the operations of each closed request that holds one of the texts.

    An open one is a refusal, since approving it would serve the text again.
    """
    connection = proposal.stored.connection
    if not has_table(connection, requests):
        return
    query = select(*requests.c["number", "state", "operations"]).order_by(requests.c.number)
    for number, state, operations in connection.execute(query).all():
        proposed = [*_strings_in([each.get("content") for each in operations])]
        if any(_holds(each, text) for each in proposed for text in texts):
            if state == "open":
                raise ConflictError(
                    f"Request {number} holds the same text, and is still open. Decline or withdraw "
                    "it, then purge again."
                )
            proposal.purged_requests.add(number)


def _holds(proposed: str, text: str) -> bool:
    """Return whether a proposed string is the text, or contains a text that is long enough."""
    return proposed == text or (len(text) >= _SHORTEST_PART and text in proposed)


def _strings_in(data: object) -> Iterator[str]:
    """Yield every string value in JSON data, at any depth."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _strings_in(each)


def _holding(proposal: Proposal, text: str, *, whole: bool) -> set[tuple[str, int]]:
    """Return the versions, stored or deleted, that hold a text and are not being purged.

    With `whole`, a message must equal the text. Otherwise any field may contain it.
    """
    found = set()
    for table in (templates, deleted):
        columns = [
            cast(table.c[name], Text) for name in (TEXT_FIELDS if whole else Content._fields)
        ]
        equals = or_(*(column == text for column in columns))
        holds = equals if whole else holds_any(proposal.stored.connection, columns, [text])
        rows = proposal.stored.rows(select(table.c.scene, table.c.version).where(holds))
        found |= {(scene, number) for scene, number in rows}
    return found - {*proposal.purged}


def _named(versions: set[tuple[str, int]]) -> str:
    return quoted(f"{scene}@{number}" for scene, number in sorted(versions))
