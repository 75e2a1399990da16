"""Fit the configured space, and architectures from elsewhere, to the columns of a data set."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.data.clustering import clustered_groups
from autoctr_cli.data.groups import among, stated_groups
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.data.store import Store
from autoctr_cli.errors import UserError
from autoctr_cli.schema import Checked
from autoctr_cli.space.architecture import MAX_BLOCKS, Architecture
from autoctr_cli.space.columns import grouping
from autoctr_cli.space.named import find_architecture
from autoctr_cli.space.outline import Outline
from autoctr_cli.space.plan import check_blocks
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
        kept = load_architecture(base, "base", spec, bench) if base else None
        if kept and len(kept.blocks) + blocks.slots > MAX_BLOCKS:
            raise UserError(
                f"base: its {len(kept.blocks)} blocks and blocks.slots add up to more than {MAX_BLOCKS}."
            )
        if not blocks.feature_groups:
            return cls({}, kept)
        groups = stated_groups(spec, bench.store.encoder) or clustered_groups(bench.store)
        return cls(groups | {label: [*names] for label, names in (kept.groups if kept else ())}, kept)

    def outline(self, blocks: BlocksSettings) -> Outline:
        types, groups = block_types(blocks.types), grouping(self.groups)
        return Outline(types, blocks.slots, blocks.min_blocks, groups, blocks.drop_features, self.base)


def load_architecture(name: str, key: str, spec: DatasetSpec, bench: Workbench) -> Architecture:
    architecture = Mover(spec, bench.store).move(find_architecture(name, key))
    check_blocks(architecture, bench.types, name)
    return architecture


class Mover:
    """Gives an architecture's labels and dropped columns their meaning on one data set."""

    def __init__(self, spec: DatasetSpec, store: Store) -> None:
        self._spec, self._store = spec, store
        self._offered: dict[bool, Mapping[str, list[str]]] = {}
        self._warned: set[str] = set()

    def move(self, architecture: Architecture) -> Architecture:
        """`dataset.groups` decides. Without it an architecture keeps its own groups, if they all fit."""
        features = self._store.encoder.features
        for name in architecture.drop:
            if not among([name], features):
                self._warn(f"The architecture drops {name!r}, which is not a feature of this data.")
        architecture = replace(architecture, drop=tuple(sorted(among(architecture.drop, features))))
        if not (architecture.groups or architecture.labels_read):
            return architecture
        own = {label: among(names, features) for label, names in architecture.groups}
        whole = all(len(own[label]) == len(names) for label, names in architecture.groups)
        groups = own | dict(self._groups(cluster=not (whole and architecture.labels_read <= own.keys())))
        for label in sorted(architecture.labels_read & own.keys()):
            if not groups[label]:
                self._warn(f"This data has no group {label!r}, so blocks that read it lose that input.")
        return replace(architecture, groups=grouping(groups))

    def _groups(self, cluster: bool) -> Mapping[str, list[str]]:
        if cluster not in self._offered:
            stated = stated_groups(self._spec, self._store.encoder)
            self._offered[cluster] = stated or (clustered_groups(self._store) if cluster else {})
        return self._offered[cluster]

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
