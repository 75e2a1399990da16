"""Fit the configured space, and architectures from elsewhere, to the columns of a data set."""

import functools
import logging
from dataclasses import dataclass, field, replace

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.data.clustering import clustered_groups
from autoctr_cli.data.groups import among, stated_groups
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.data.store import Store
from autoctr_cli.errors import UserError
from autoctr_cli.model.audition import try_out
from autoctr_cli.schema import Checked
from autoctr_cli.space.architecture import MAX_BLOCKS, Architecture
from autoctr_cli.space.columns import grouping
from autoctr_cli.space.named import find_architecture
from autoctr_cli.space.outline import Outline
from autoctr_cli.space.plan import check_blocks, check_size
from autoctr_cli.training.recipe import Recipe
from autoctr_cli.training.workbench import Workbench
from autoctr_cli.workflows.settings import BlocksSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Anchors(Checked):
    """What a run's manifest keeps of its space, since the base's file and the clustering could change."""

    groups: dict[str, list[str]] = field(default_factory=dict)
    base: Architecture | None = None

    @classmethod
    def find(cls, blocks: BlocksSettings, base: str | None, spec: DatasetSpec, bench: Workbench) -> "Anchors":
        try_out(bench.types)
        kept = load_architecture(base, "base", spec, bench) if base else None
        if kept and len(kept.blocks) + blocks.slots > MAX_BLOCKS:
            raise UserError(
                f"base: its {len(kept.blocks)} blocks and blocks.slots add up to more than {MAX_BLOCKS}."
            )
        if not blocks.feature_groups:
            if spec.groups and not spec.source:
                log.warning("dataset.groups has no effect in this space. It needs blocks=extended.")
            return cls({}, kept)
        # A preset's labels must not keep anyone from choosing among its columns.
        groups = stated_groups(spec, bench.store, strict=not spec.source) or clustered_groups(bench.store)
        return cls(groups | {label: [*names] for label, names in (kept.groups if kept else ())}, kept)

    def outline(self, blocks: BlocksSettings) -> Outline:
        types, groups = block_types(blocks.types), grouping(self.groups)
        return Outline(types, blocks.slots, blocks.min_blocks, groups, blocks.drop_features, self.base)


def load_architecture(name: str, key: str, spec: DatasetSpec, bench: Workbench) -> Architecture:
    architecture = Mover(spec, bench.store).move(find_architecture(name, key))
    check_blocks(architecture, bench.types, name)
    check_size(bench.plan(architecture, Recipe()), name)
    return architecture


class Mover:
    """Gives an architecture's labels and dropped columns their meaning on one data set."""

    def __init__(self, spec: DatasetSpec, store: Store) -> None:
        self._spec, self._store = spec, store
        self._warned: set[str] = set()

    def move(self, architecture: Architecture) -> Architecture:
        """`dataset.groups` decides. On the log that it came from, an architecture's own groups come next."""
        features = self._store.encoder.features
        known = {name for _, names in architecture.groups for name in names}
        # Two logs may share a few column names by chance, as Criteo and Avazu do.
        at_home = not known or 2 * len(among(known, features)) > len(known)
        for name in architecture.drop if at_home else ():
            if not among([name], features):
                self._warn(f"The architecture drops {name!r}, which is not a feature of this data.")
        drop = tuple(sorted(among(architecture.drop, features))) if at_home else ()
        if not (architecture.groups or architecture.labels_read):
            return replace(architecture, drop=drop)
        groups = {
            label: among(names, features) for label, names in architecture.groups if at_home
        } | self._stated
        for label in sorted(architecture.labels_read):
            if not groups.get(label) and (names := self._stand_in(label, architecture)):
                groups[label] = names
        return replace(architecture, groups=grouping(groups), drop=drop)

    def _stand_in(self, label: str, architecture: Architecture) -> list[str] | None:
        """None for a label that nothing defines, which is a mistake."""
        if label in self._clusters:
            return self._clusters[label]
        if label not in dict(architecture.groups):
            return None
        self._warn(f"This data has no group {label!r}, so blocks that read it read all columns.")
        return self._store.encoder.features

    @functools.cached_property
    def _stated(self) -> dict[str, list[str]]:
        """The labels may be inherited from a search on other columns, so a stray name is no error."""
        return stated_groups(self._spec, self._store, strict=False)

    @functools.cached_property
    def _clusters(self) -> dict[str, list[str]]:
        return clustered_groups(self._store)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
