"""A library of fitted members of any kind, from which a model's members are chosen."""

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import UserError
from autoctr_cli.learners.base import NETWORK, FittedMember
from autoctr_cli.model.blend import Blend, Blender, Offer
from autoctr_cli.model.entries import LibraryEntry
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import Hardware

SEARCH_FOLDER = "members"  # where a search keeps its library
_SUFFIX = ".safetensors"
_CHECKED_ROWS = 2000  # on which a stored member is scored again
_ROUNDING = 0.02  # how far logits may stray that were computed in bf16


class MemberLibrary:
    """Fitted members by name. Their weights wait in files, since a dozen tables need not fit into memory.

    Attributes:
        validation: The held-out rows on which the members are compared.
        folder: Where the files of added members go.
        entries: The members, without their weights. `load` gives one with them.
        losses: Each member's logloss on the held-out rows.
        incumbent: The members of the last blend, which a new blend has to beat by more than chance.

    Example::

        library = MemberLibrary(Validation(data), folder)
        library.add("linear-0", fit_entry(LinearLearner(), data, hardware, seed=0, seconds=30))
        blend = library.blend(size=8, limits=Limits())
    """

    def __init__(self, validation: Validation, folder: Path) -> None:
        self.validation = validation
        self.folder = folder
        self.entries: dict[str, LibraryEntry] = {}
        self.losses: dict[str, float] = {}
        self.incumbent: Collection[str] = ()
        self._paths: dict[str, Path] = {}

    def add(self, name: str, entry: LibraryEntry) -> None:
        """Add a member, and write its file."""
        path = self.folder / f"{name}{_SUFFIX}"
        entry.save(path)
        self._hold(name, entry, path)

    def adopt(self, folder: Path, names: Iterable[str]) -> None:
        """Add those of the named members that have an intact file in `folder`. The files stay there."""
        for name in names:
            path = folder / f"{name}{_SUFFIX}"
            with contextlib.suppress(UserError):
                self._hold(name, LibraryEntry.load(path), path)

    def keep(self, names: Collection[str]) -> None:
        """Forget all other members, and delete their files from this library's own folder."""
        self.entries = {name: entry for name, entry in self.entries.items() if name in names}
        self.losses = {name: self.losses[name] for name in self.entries}
        for path in self.folder.glob(f"*{_SUFFIX}"):  # a crash may have left some that were never added
            if path.stem not in names:
                path.unlink()

    def load(self, name: str) -> LibraryEntry:
        """Read a member's entry with its weights."""
        return LibraryEntry.load(self._paths[name])

    def scores_as_stored(self, name: str) -> bool:
        """Tell whether a member still gives the logits that were stored with it, up to an intercept.

        It does not if its data has since been encoded with other ids, which a new release may do.
        """
        entry = self.load(name)
        data = self.validation.data
        _, valid = self.validation.parts[0]
        is_checked = valid.units < valid.units[:_CHECKED_ROWS].max() + 1
        rows = valid.select(is_checked)
        try:
            member = entry.stored.load(data.store.encoder, data.types)
            logits = FittedMember(member).predict(rows, Hardware())
        except (RuntimeError, LookupError, ValueError, UserError):  # its weights do not fit the encoding
            return False
        return bool(np.std(logits - entry.logits[: len(valid)][is_checked], axis=0).max() <= _ROUNDING)

    def ranked(self, kind: str, label: int | None = None) -> list[str]:
        """Return the names of the members of this kind and `Member.label`, the best first."""
        names = [
            name
            for name, entry in self.entries.items()
            if entry.stored.kind == kind and entry.stored.label == label
        ]
        return sorted(names, key=lambda name: (self.losses[name], name))

    def leaders(self, kind: str) -> list[str]:
        """Return the name of the best member of this kind for each label that has one."""
        labels = self.validation.data.store.encoder.member_labels
        return [name for label in labels for name in self.ranked(kind, label)[:1]]

    def blend(self, size: int, limits: Limits, among: Collection[str] = ()) -> Blend | None:
        """Return the best blend of at most `size` networks within the limits, or None if there is none.

        It chooses `among` the named members, or by default among all.
        """
        return Blender(self.validation.targets, size, limits).best(self._offers(among), self.incumbent)

    def cheapened(self, blend: Blend, size: int, limits: Limits, slack: float) -> Blend:
        """Return a blend with fewer MACs, if one costs at most the share `slack` of the logloss.

        The result is never behind the best network of `blend`.
        """
        best_network = min(self.losses[name] for name in blend.weights if self._is_network(name))
        blender = Blender(self.validation.targets, size, limits)
        return blender.cheapened(self._offers(), blend, min((1 + slack) * blend.logloss, best_network))

    def ever_lighter(self, blend: Blend, size: int, limits: Limits) -> list[Blend]:
        """Return the blend, then blends with one member fewer each time, then ever cheaper networks alone."""
        network = next(name for name in blend.weights if self._is_network(name))
        names = list(dict.fromkeys([network, *blend.weights]))
        choices = [names[:count] for count in range(len(names) - 1, 0, -1)]
        least_macs = self.entries[network].report.cost.macs
        for name in self.ranked(NETWORK):
            macs = self.entries[name].report.cost.macs
            if macs < least_macs:
                choices.append([name])
                least_macs = macs
        return [blend, *filter(None, (self.blend(size, limits, among) for among in choices))]

    def drop_folds(self) -> None:
        """Compare members on the validation rows alone from now on, so that one without folds can join."""
        self.validation = replace(self.validation, folded=False)
        rows = len(self.validation.labels)
        for name, entry in list(self.entries.items()):
            self._hold(name, replace(entry, logits=entry.logits[:rows]), self._paths[name])

    def _is_network(self, name: str) -> bool:
        return self.entries[name].stored.kind == NETWORK

    def _offers(self, among: Collection[str] = ()) -> dict[str, Offer]:
        offers = {}
        for name in sorted(among or self.entries):
            entry = self.entries[name]
            logits = self.validation.by_label(entry.logits, entry.stored.label)
            offers[name] = Offer(logits, entry.report.cost, self._is_network(name))
        return offers

    def _hold(self, name: str, entry: LibraryEntry, path: Path) -> None:
        self.entries[name] = entry.without_weights()
        self.losses[name] = self.validation.logloss(entry.logits, entry.stored.label)
        self._paths[name] = path
