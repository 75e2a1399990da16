"""Fit the configured space, and architectures from elsewhere, to the columns of a data set."""

import functools
import logging
from dataclasses import dataclass, field, replace

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import BlocksSettings
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.block_check import check_block_types
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.architecture import MAX_BLOCKS, Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import Columns, grouping
from autoctr_cli.nn.space.named import find_architecture
from autoctr_cli.nn.space.plan import check_blocks, check_size
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.clustering import clustered_groups
from autoctr_cli.store.groups import among, stated_groups

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSpace(Checked):
    """What a run's manifest keeps of its space, since the base's file and the clustering could change."""

    groups: dict[str, list[str]] = field(default_factory=dict)
    base: Architecture | None = None

    @classmethod
    def find(
        cls, blocks: BlocksSettings, base: str | None, spec: DatasetSpec, data: TrainingData
    ) -> "StoredSpace":
        check_block_types(data.types)
        kept = load_architecture(base, "base", spec, data) if base else None
        if kept and len(kept.blocks) + blocks.slots > MAX_BLOCKS:
            raise UserError(
                f"base: its {len(kept.blocks)} blocks and blocks.slots add up to more than {MAX_BLOCKS}."
            )
        if not blocks.feature_groups:
            if spec.groups and not spec.source:
                log.warning("dataset.groups has no effect in this space. It needs blocks=extended.")
            return cls({}, kept)
        # A preset's groups must not keep anyone from choosing among its columns.
        groups = stated_groups(spec, data.store, strict=not spec.source) or clustered_groups(data.store)
        return cls(groups | {group: [*names] for group, names in (kept.groups if kept else ())}, kept)

    def spec(self, blocks: BlocksSettings) -> SpaceSpec:
        types, groups = block_types(blocks.types), grouping(self.groups)
        return SpaceSpec(types, blocks.slots, blocks.min_blocks, groups, blocks.drop_features, self.base)


def load_architecture(name: str, key: str, spec: DatasetSpec, data: TrainingData) -> Architecture:
    architecture = ArchitectureAdapter(spec, data.store).adapt(find_architecture(name, key))
    check_blocks(architecture, data.types, name)
    check_size(data.plan(architecture, Recipe()), name)
    return architecture


def merged_with_base(architecture: Architecture, base: Architecture, columns: Columns) -> Architecture:
    """A `cat` block keeps those links to the head that the architecture would lose beside the base."""
    if architecture.holds(base):
        return architecture
    groups, blocks = grouping(dict(architecture.groups) | dict(base.groups)), architecture.blocks
    direct = set(columns.cover(architecture.kept_from_head(), groups))
    raw = tuple(sorted(direct - set(columns.cover(base.kept_from_head(), groups))))
    links = tuple(i for i in architecture.to_head() if any(i in block.links for block in blocks))
    carriers = (Block("cat", raw, links),) * bool(raw or links)
    whole = replace(architecture, blocks=blocks + carriers).merged_into(base)
    if len(whole.blocks) > MAX_BLOCKS:
        raise UserError(
            f"base: with it the network has {len(whole.blocks)} blocks, and {MAX_BLOCKS} is the most."
        )
    return whole


class ArchitectureAdapter:
    """Gives an architecture's groups and dropped columns their meaning on one data set."""

    def __init__(self, spec: DatasetSpec, store: Store) -> None:
        self._spec, self._store = spec, store
        self._warned: set[str] = set()

    def adapt(self, architecture: Architecture) -> Architecture:
        """`dataset.groups` decides. On the log that it came from, an architecture's own groups come next."""
        features = self._store.encoder.features
        known = {name for _, names in architecture.groups for name in names}
        # Two logs may share a few column names by chance, as Criteo and Avazu do.
        at_home = not known or 2 * len(among(known, features)) > len(known)
        for name in architecture.drop if at_home else ():
            if not among([name], features):
                self._warn(f"The architecture drops {name!r}, which is not a feature of this data.")
        drop = tuple(sorted(among(architecture.drop, features))) if at_home else ()
        if not (architecture.groups or architecture.groups_read):
            return replace(architecture, drop=drop)
        own = {group: among(names, features) for group, names in architecture.groups if at_home}
        groups = own | self._stated
        for group in sorted(architecture.groups_read):
            if not groups.get(group) and (names := self._stand_in(group, architecture)):
                groups[group] = names
        return replace(architecture, groups=grouping(groups), drop=drop)

    def _stand_in(self, group: str, architecture: Architecture) -> list[str] | None:
        """None for a group that nothing defines, which is a mistake."""
        if group in self._clusters:
            return self._clusters[group]
        if group not in dict(architecture.groups):
            return None
        self._warn(f"This data has no group {group!r}, so blocks that read it read all columns.")
        return self._store.encoder.features

    @functools.cached_property
    def _stated(self) -> dict[str, list[str]]:
        """The groups may be inherited from a search on other columns, so a stray name is no error."""
        return stated_groups(self._spec, self._store, strict=False)

    @functools.cached_property
    def _clusters(self) -> dict[str, list[str]]:
        return clustered_groups(self._store)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
