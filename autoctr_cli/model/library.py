"""Fitted members of any kind, from which a model's are chosen."""

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import UserError
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.model.blend import Blend, Blender, Offer
from autoctr_cli.model.entries import LibraryEntry
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import Hardware

SEARCH_FOLDER = "members"  # where a search keeps its library
_SUFFIX = ".safetensors"
_CHECKED_ROWS = 2000
_ROUNDING = 0.02  # how far logits may stray that were computed in bf16


class MemberLibrary:
    """Entries by name. Their weights wait in `folder`, since a dozen tables need not fit into memory."""

    def __init__(self, validation: Validation, folder: Path) -> None:
        self.validation, self.folder = validation, folder
        self.entries: dict[str, LibraryEntry] = {}
        self.losses: dict[str, float] = {}  # on the held-out rows
        self.incumbent: Collection[str] = ()  # the members of the last blend
        self._paths: dict[str, Path] = {}

    def add(self, name: str, entry: LibraryEntry) -> None:
        entry.save(path := self.folder / f"{name}{_SUFFIX}")
        self._hold(name, entry, path)

    def adopt(self, folder: Path, names: Iterable[str]) -> None:
        """Those that another library left whole. Their files stay where they are."""
        for name in names:
            with contextlib.suppress(UserError):
                self._hold(name, LibraryEntry.load(path := folder / f"{name}{_SUFFIX}"), path)

    def keep(self, names: Collection[str]) -> None:
        """Delete all others, also those that a crash left."""
        self.entries = {name: entry for name, entry in self.entries.items() if name in names}
        self.losses = {name: self.losses[name] for name in self.entries}
        for path in self.folder.glob(f"*{_SUFFIX}"):
            if path.stem not in names:
                path.unlink()

    def whole(self, name: str) -> LibraryEntry:
        return LibraryEntry.load(self._paths[name])

    def scores_as_stored(self, name: str) -> bool:
        """Whether a member still gives the logits that were stored with it, up to their level.

        It does not if its data has since been encoded with other ids, which a new release may do.
        """
        entry, data = self.whole(name), self.validation.data
        valid = self.validation.parts[0][1]
        positions = np.arange(len(valid)) if valid.subset is None else valid.subset
        rows = replace(valid, subset=positions[:_CHECKED_ROWS])
        try:
            member = entry.stored.load(data.store.encoder, data.types)
            logits = rows.predict(lambda encoded: member.logits(encoded, Hardware()))
        except (RuntimeError, LookupError, ValueError, UserError):  # its weights do not fit the encoding
            return False
        return bool(np.std(logits - entry.logits[: len(rows)], axis=0).max() <= _ROUNDING)

    def ranked(self, kind: str, label: int | None = None) -> list[str]:
        """Return the names of the members of this kind and `Member.label`, the best first."""
        names = (name for name, e in self.entries.items() if (e.stored.kind, e.stored.label) == (kind, label))
        return sorted(names, key=lambda name: (self.losses[name], name))

    def leaders(self, kind: str) -> list[str]:
        """The best of that kind for each label that has one."""
        labels = self.validation.data.store.encoder.member_labels
        return [name for label in labels for name in self.ranked(kind, label)[:1]]

    def blend(self, size: int, limits: Limits, among: Collection[str] = ()) -> Blend | None:
        return Blender(self.validation.targets, size, limits).best(self._offers(among), self.incumbent)

    def cheapened(self, blend: Blend, size: int, limits: Limits, slack: float) -> Blend:
        """For at most that share of its logloss, and never behind the best of its networks."""
        alone = min(self.losses[name] for name in blend.weights if self.entries[name].stored.kind == NETWORK)
        blender = Blender(self.validation.targets, size, limits)
        return blender.cheapened(self._offers(()), blend, min((1 + slack) * blend.logloss, alone))

    def ever_lighter(self, blend: Blend, size: int, limits: Limits) -> list[Blend]:
        """The blend, then with one member fewer each time, and then ever cheaper networks alone."""
        network = next(name for name in blend.weights if self.entries[name].stored.kind == NETWORK)
        names = list(dict.fromkeys([network, *blend.weights]))
        choices, macs = (
            [names[:count] for count in range(len(names) - 1, 0, -1)],
            self.entries[network].fitting.cost.macs,
        )
        for name in self.ranked(NETWORK):
            if self.entries[name].fitting.cost.macs < macs:
                choices, macs = [*choices, [name]], self.entries[name].fitting.cost.macs
        return [blend, *filter(None, (self.blend(size, limits, each) for each in choices))]

    def drop_folds(self) -> None:
        """Before members join that have logits of the validation rows alone."""
        self.validation = replace(self.validation, folded=False)
        for name, entry in list(self.entries.items()):
            self._hold(
                name, replace(entry, logits=entry.logits[: len(self.validation.labels)]), self._paths[name]
            )

    def _offers(self, among: Collection[str]) -> dict[str, Offer]:
        entries, by_label = (
            sorted((n, self.entries[n]) for n in among or self.entries),
            self.validation.by_label,
        )
        return {
            name: Offer(by_label(e.logits, e.stored.label), e.fitting.cost, e.stored.kind == NETWORK)
            for name, e in entries
        }

    def _hold(self, name: str, entry: LibraryEntry, path: Path) -> None:
        self.entries[name], self._paths[name] = entry.without_weights(), path
        self.losses[name] = self.validation.logloss(entry.logits, entry.stored.label)
