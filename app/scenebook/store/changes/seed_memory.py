"""Reads the records of earlier seeds, and proposes the records of this one."""

from collections.abc import Iterable
from pathlib import Path

from scenebook.files.folders import folder_name
from scenebook.files.scene_file import SceneFile
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.read.seeds import (
    SeedRecord,
    base_key,
    folder_key,
    hold_key,
    is_held,
    last_seeded,
    prune_key,
    read_records,
)


class SeedMemory:
    """One seed's access to prompt_seeds. `records` stays as it was before this seed."""

    def __init__(self, proposal: Proposal) -> None:
        self._proposal, self._stored = proposal, proposal.stored
        self.records = read_records(self._stored)
        self._last_release = self._stored.last_release()

    def is_held(self, name: str, record: SeedRecord) -> bool:
        """Return whether a record's hold still stands. A record made by this seed is trusted."""
        is_stored = self.records.get(name) is record
        return record.held and (not is_stored or is_held(self._stored, self.records, name))

    def was_pruned(self, name: str) -> bool:
        return prune_key(name) in self.records

    def remember(self, name: str, record: SeedRecord) -> None:
        """Propose a name's record, and add or drop the notes that go with a hold."""
        old = self.records.get(name)
        self._set(name, record)
        self._set(prune_key(name), None)
        if not record.held:
            self._set(hold_key(name), None)
            self._set(base_key(name), None)
        elif old is None or old._replace(source=record.source) != record:  # a new hold
            self._set(hold_key(name), SeedRecord(self._last_release))
            if record.version:
                base = last_seeded(self._stored, self.records, name)
                self._set(base_key(name), SeedRecord(number_of(base)))

    def remember_folders(self, files: Iterable[SceneFile]) -> None:
        """Note the folder of each source that `--source` gave another name.

        A file of that folder is then recognised when it is seeded alone.
        """
        whole = {file.group: file for file in files if file.origin and not file.lone_path}
        for source, file in whole.items():
            if source and file.origin and ":" not in source:
                folders = Path(file.origin.file).absolute().parents
                folder = folder_name(folders[min(file.scene.count("/"), len(folders) - 1)])
                named = SeedRecord(target=folder) if folder != source else None
                self._set(folder_key(source), named)

    def remember_pruned(self, name: str) -> None:
        """Note that a scene was pruned.

        It then belongs to no source, so the next seed does not overrule someone who enables it.
        """
        self.remember(name, SeedRecord(self.records[name].version))
        self._set(prune_key(name), SeedRecord())

    def forget(self, name: str) -> None:
        for key in (name, hold_key(name), base_key(name)):
            self._set(key, None)

    def _set(self, key: str, record: SeedRecord | None) -> None:
        """Propose a record, or its removal with None, unless that is what is stored."""
        if self.records.get(key) != record or key in self._proposal.seed_records:
            self._proposal.seed_records[key] = record
