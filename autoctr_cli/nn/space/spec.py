"""A search space before it meets the features of a particular recipe."""

from collections.abc import Mapping
from dataclasses import dataclass

from autoctr_cli.config.search import BlocksSettings
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import Columns, Grouping
from autoctr_cli.nn.space.feature_choices import FeatureChoices
from autoctr_cli.nn.space.space import Space


@dataclass(frozen=True)
class SpaceSpec:
    """The configured part of a space: its block types, its size, its feature groups and its base."""

    types: Mapping[str, BlockType]
    slots: int = BlocksSettings.slots
    min_blocks: int = 1
    groups: Grouping = ()
    drop_features: bool = False
    base: Architecture | None = None

    def space(self, columns: Columns) -> Space:
        """A base keeps the columns that it has, so beside one none is dropped."""
        base = self.base
        if base:
            columns = columns.without(base.drop)
            base = base.pruned(columns.raw_inputs(base.groups))
        aware = self.groups or self.drop_features
        features = FeatureChoices(columns, self.groups, self.drop_features and not base) if aware else None
        kinds = columns.raw_inputs()
        return Space(self.types, kinds, self.slots, min_blocks=self.min_blocks, features=features, base=base)
