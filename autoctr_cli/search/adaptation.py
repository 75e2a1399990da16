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
from autoctr_cli.nn.blocks.catalogue import ACROSS_REQUESTS, block_types
from autoctr_cli.nn.space.architecture import MAX_BLOCKS, Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import InputColumns, grouping
from autoctr_cli.nn.space.named import find_architecture
from autoctr_cli.nn.space.plan import check_blocks, check_size
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.clustering import clustered_groups
from autoctr_cli.store.groups import matching_columns, stated_groups

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSpace(Checked):
    """The feature groups and the base of a search's space.

    A run's manifest keeps them, since the base's file and the clustering of the columns could change.

    Example::

        spec = StoredSpace.find(settings.blocks, settings.base, settings.dataset, data).spec(settings.blocks)
    """

    groups: dict[str, list[str]] = field(default_factory=dict)
    base: Architecture | None = None
    has_requests: bool = False  # whether the data has requests that a block may look across

    @classmethod
    def find(
        cls, blocks: BlocksSettings, base_name: str | None, spec: DatasetSpec, data: TrainingData
    ) -> "StoredSpace":
        """Check the block types, load the base, and take the stated groups or else cluster the columns."""
        check_block_types(data.types)
        base = load_architecture(base_name, "base", spec, data) if base_name else None
        if base and len(base.blocks) + blocks.slots > MAX_BLOCKS:
            raise UserError(
                f"base: its {len(base.blocks)} blocks and blocks.slots add up to more than {MAX_BLOCKS}."
            )
        has_requests = data.store.encoder.allows_looking_across
        if not blocks.feature_groups:
            if spec.groups and not spec.source:
                log.warning("dataset.groups has no effect in this space. It needs blocks=extended.")
            return cls({}, base, has_requests)
        # A preset's groups must not keep anyone from choosing among its columns.
        groups = stated_groups(spec, data.store, strict=not spec.source) or clustered_groups(data.store)
        base_groups = {group: list(names) for group, names in base.groups} if base else {}
        return cls(groups | base_groups, base, has_requests)

    def spec(self, blocks: BlocksSettings) -> SpaceSpec:
        """Return the space that these make with the `blocks` settings."""
        configs = dict(blocks.types)
        if blocks.across_requests:
            configs |= {name: {} for name in ACROSS_REQUESTS if name not in configs}
        types = block_types(configs)
        if not self.has_requests:
            types = {name: block_type for name, block_type in types.items() if not block_type.looks_across}
        if not types:
            raise UserError(
                "blocks.types has only blocks across a request, and the log has no dataset.request."
            )
        groups = grouping(self.groups)
        return SpaceSpec(types, blocks.slots, blocks.min_blocks, groups, blocks.drop_features, self.base)


def load_architecture(name: str, key: str, spec: DatasetSpec, data: TrainingData) -> Architecture:
    """Load an architecture by its file or its name, adapt it to the data, and check it. Errors name `key`."""
    architecture = ArchitectureAdapter(spec, data.store).adapt(find_architecture(name, key))
    check_blocks(architecture, data.types, name)
    check_size(data.plan(architecture, Recipe()), name)
    return architecture


def merged_with_base(architecture: Architecture, base: Architecture, columns: InputColumns) -> Architecture:
    """Return one network that has the base, and the architecture's blocks beside it.

    Beside a base, some inputs of the architecture's head would be lost. An added `cat` block carries those.
    """
    if architecture.has_base(base):
        return architecture
    groups = grouping(dict(architecture.groups) | dict(base.groups))
    blocks = architecture.blocks
    consumed = set(columns.cover(architecture.consumed_raw_inputs(), groups))
    raw = tuple(sorted(consumed - set(columns.cover(base.consumed_raw_inputs(), groups))))
    links = tuple(
        position
        for position in architecture.head_blocks()
        if any(position in block.links for block in blocks)
    )
    if raw or links:
        blocks += (Block("cat", raw, links),)
    merged = replace(architecture, blocks=blocks).merged_into(base)
    if len(merged.blocks) > MAX_BLOCKS:
        raise UserError(
            f"base: with it the network has {len(merged.blocks)} blocks, and {MAX_BLOCKS} is the most."
        )
    return merged


class ArchitectureAdapter:
    """Gives an architecture's feature groups and dropped columns their meaning on one data set.

    Example::

        moved = ArchitectureAdapter(settings.dataset, store).adapt(Architecture.load(path))
    """

    def __init__(self, spec: DatasetSpec, store: Store) -> None:
        self._spec = spec
        self._store = store
        self._warned: set[str] = set()

    def adapt(self, architecture: Architecture) -> Architecture:
        """Return the architecture with this data's columns in its groups and among those that it drops.

        `dataset.groups` decides. On the log that the architecture came from, its own groups come next.
        """
        features = self._store.encoder.features
        grouped = {name for _, names in architecture.groups for name in names}
        # Two logs may share a few column names by chance, as Criteo and Avazu do.
        is_its_own_log = not grouped or 2 * len(matching_columns(grouped, features)) > len(grouped)
        drop = self._dropped_here(architecture) if is_its_own_log else ()
        if not (architecture.groups or architecture.groups_read):
            return replace(architecture, drop=drop)
        groups = {
            group: matching_columns(names, features) for group, names in architecture.groups if is_its_own_log
        }
        groups |= self._stated
        for group in sorted(architecture.groups_read):
            names = groups.get(group) or self._stand_in(group, architecture)
            if names:
                groups[group] = names
        return replace(architecture, groups=grouping(groups), drop=drop)

    def _dropped_here(self, architecture: Architecture) -> tuple[str, ...]:
        features = self._store.encoder.features
        for name in architecture.drop:
            if not matching_columns([name], features):
                self._warn(f"The architecture drops {name!r}, which is not a feature of this data.")
        return tuple(sorted(matching_columns(architecture.drop, features)))

    def _stand_in(self, group: str, architecture: Architecture) -> list[str] | None:
        """Return the columns for a group that this data lacks, or None if nothing defines the group."""
        if group in self._clusters:
            return self._clusters[group]
        if group not in dict(architecture.groups):
            return None
        self._warn(f"This data has no group {group!r}, so blocks that read it read all columns.")
        return self._store.encoder.features

    @functools.cached_property
    def _stated(self) -> dict[str, list[str]]:
        """The groups of `dataset.groups`. They may be from a search on other columns, so none is refused."""
        return stated_groups(self._spec, self._store, strict=False)

    @functools.cached_property
    def _clusters(self) -> dict[str, list[str]]:
        return clustered_groups(self._store)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
