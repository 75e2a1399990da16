"""The settings of a search space, before they meet the columns of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass

from autoctr_cli.config.search import BlocksSettings
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import Grouping, InputColumns
from autoctr_cli.nn.space.feature_choices import FeatureChoices
from autoctr_cli.nn.space.space import Space


@dataclass(frozen=True)
class SpaceSpec:
    """The configured part of a search space.

    The `Space` itself also depends on the recipe, which decides whether numbers get embeddings of their bins.

    Attributes:
        types: The block types to search, by name.
        slots: The most blocks in an architecture, not counting those of the base.
        min_blocks: The fewest blocks in an architecture, not counting those of the base.
        groups: The feature groups that blocks may read, beside "dense" and "sparse".
        drop_features: Whether an architecture may leave columns out.
        base: A network that every architecture contains unchanged.

    Example:
        >>> from autoctr_cli.nn.blocks.catalogue import block_types
        >>> spec = SpaceSpec(block_types({"mlp": {}, "fm": {}}), slots=3)
        >>> spec.space(InputColumns(dense=("price",), fields=("user_id", "ad_id"))).raw_choices
        [(), ('dense',), ('sparse',), ('dense', 'sparse')]
    """

    types: Mapping[str, BlockType]
    slots: int = BlocksSettings.slots
    min_blocks: int = 1
    groups: Grouping = ()
    drop_features: bool = False
    base: Architecture | None = None

    def space(self, columns: InputColumns) -> Space:
        """Return the search space for data with these columns.

        A base decides which columns are left out, so a space that has a base drops no others.
        """
        base = self.base
        if base:
            columns = columns.without(base.drop)
            base = base.pruned(columns.raw_inputs(base.groups))
        features = None
        if self.groups or self.drop_features:
            features = FeatureChoices(columns, self.groups, droppable=self.drop_features and not base)
        kinds = columns.raw_inputs()
        return Space(self.types, kinds, self.slots, min_blocks=self.min_blocks, features=features, base=base)
