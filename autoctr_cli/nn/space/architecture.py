"""An architecture as a value, with its canonical form and its JSON format."""

import functools
import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from autoctr_cli import formats
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.nn.space.block import Block, parse_names
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE, Grouping, grouping
from autoctr_cli.nn.space.ordering import canonical_order, topological_orders
from autoctr_cli.nn.space.sharing import Sharing

MAX_BLOCKS = 64  # in a file, which bounds the work of finding its canonical order
_KEY_DIGITS = 16  # hexadecimal digits: 64 bits make a collision within one search negligible


@dataclass(frozen=True)
class Architecture:
    """The structure of a network: a directed acyclic graph of blocks, and the features that it reads.

    It holds neither weights nor sizes that depend on the data, so it can move between data sets.

    Attributes:
        blocks: The blocks, each listed after those that it reads. With none, the network is linear.
        groups: The columns behind each feature group that blocks may read.
        drop: The columns that the network leaves out.
        bases: The sizes of the networks that this one extends, each as a count of leading blocks.
            What such a base sent to the head still goes there, even if a later block reads it too.
        features: The derived features that the network uses, such as crosses and counts.
        sharing: What the labels of a multi-label network share.

    Example:
        >>> dots = Block("dp", raw=("sparse",))
        >>> layer = Block("mlp", raw=("dense",), inputs=(0,), options=(("units", 128),))
        >>> architecture = Architecture((dots, layer))
        >>> architecture.describe()
        '0=dp(sparse) 1=mlp[128](dense,0)'
        >>> architecture.pruned(raw=["dense"]).describe()  # for data without categorical columns
        '0=mlp[128](dense)'
    """

    blocks: tuple[Block, ...]
    groups: Grouping = ()
    drop: tuple[str, ...] = ()
    bases: tuple[int, ...] = ()
    features: FeatureSet = field(default_factory=FeatureSet)
    sharing: Sharing = field(default_factory=Sharing)

    @functools.cached_property
    def key(self) -> str:
        """A short hash that identifies the network, by which a search avoids trying it twice.

        Two architectures with the same `groups` have the same key if their canonical forms are equal,
        provided that both are in that form.
        """
        content: object = [
            block if block.has_second_set else (block.type, block.raw, block.inputs, block.options)
            for block in self.blocks
        ]
        if self.drop or self.bases:
            content = [content, self.drop, self.bases]
        if self.features:
            content = [content, plain(self.features)]
        if self.sharing:
            content = [content, plain(self.sharing)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:_KEY_DIGITS]

    @property
    def base_size(self) -> int:
        """The number of leading blocks that belong to a base, and that a search therefore leaves alone."""
        return max(self.bases, default=0)

    @property
    def groups_read(self) -> set[str]:
        """The names of the feature groups that some block reads."""
        return {name for block in self.blocks for name in (*block.raw, *block.raw_b)} - set(KINDS)

    def pruned(self, raw: Collection[str] | None = None) -> "Architecture":
        """Return the same network without the blocks that have no input, and without the links to them.

        `raw` lists the raw inputs that the data has, and blocks lose any others. None keeps them all.
        """
        return self.without_blocks((), raw)

    def without_blocks(self, removed: Collection[int], raw: Collection[str] | None = None) -> "Architecture":
        """Return the `pruned` network that is left when the blocks at these positions are removed."""
        blocks: list[Block] = []
        moved: dict[int, int] = {}
        for position, block in enumerate(self.blocks):
            remaining = block.pruned(raw, moved)
            if remaining is not None and position not in removed:
                moved[position] = len(blocks)
                blocks.append(remaining)
        bases = tuple(sum(position < size for position in moved) for size in self.bases)
        return replace(self, blocks=tuple(blocks), bases=bases, sharing=self.sharing.relinked(moved))

    def canonical(self, raw: Collection[str] | None = None) -> "Architecture":
        """Return the `pruned` network, with its blocks in an order that depends on the graph alone.

        The blocks of a base keep their order. So do all blocks if `sharing` refers to them by position.
        """
        pruned = self.pruned(raw)
        if pruned.sharing.reads:
            return pruned
        added = canonical_order(pruned.blocks, pruned._base_positions())
        return replace(pruned, blocks=pruned.blocks[: pruned.base_size] + added)

    def orders(self) -> Iterator[tuple[Block, ...]]:
        """Yield the blocks after the base in every order that keeps each block after those that it reads."""
        return topological_orders(self.blocks, self._base_positions())

    def head_blocks(self) -> list[int]:
        """Return the positions of the blocks whose outputs the head reads.

        These are the blocks that no other block reads. A block of a base also counts if only blocks
        outside that base read it.
        """
        count = len(self.blocks)
        # The end of the smallest network, among the bases and the whole, that holds each block.
        ends = [min(size for size in (*self.bases, count) if size > position) for position in range(count)]
        consumed = {
            source
            for reader, block in enumerate(self.blocks)
            for source in block.links
            if reader < ends[source]
        }
        return [position for position in range(count) if position not in consumed]

    def consumed_raw_inputs(self) -> tuple[str, ...]:
        """Return the raw inputs that blocks consume, whose columns the head therefore does not read.

        If there are bases, only the blocks of the smallest one count, so that it keeps its head's inputs.
        """
        blocks = self.blocks[: min(self.bases, default=len(self.blocks))]
        return tuple(sorted({name for block in blocks for name in (*block.raw, *block.raw_b)}))

    def has_base(self, base: "Architecture") -> bool:
        """Tell whether `base` already is a base of this network.

        It may have been pruned for data that has only dense or only sparse features.
        """
        for kinds in (KINDS, (DENSE,), (SPARSE,)):
            blocks = base.pruned({*kinds, *base.groups_read}).blocks
            if len(blocks) in self.bases and self.blocks[: len(blocks)] == blocks:
                return True
        return False

    def merged_into(self, base: "Architecture") -> "Architecture":
        """Return one network that has `base` unchanged, and this network's blocks beside it.

        The base decides which columns are dropped. Its features and its sharing win if it has any.
        """
        if self.has_base(base):
            return self
        base_size = len(base.blocks)
        moved = {position: base_size + position for position in range(len(self.blocks))}
        return Architecture(
            blocks=base.blocks + tuple(block.relinked(moved) for block in self.blocks),
            groups=grouping(dict(self.groups) | dict(base.groups)),
            drop=base.drop,
            bases=tuple(sorted({*base.bases, base_size})),
            features=base.features or self.features,
            sharing=(base.sharing or self.sharing).relinked({}),  # every label reads the default blocks
        )

    def describe(self) -> str:
        """Return a description on one line, such as `0=dp(sparse) 1=mlp[128](dense,0)`."""
        parts = [f"{position}={block.describe()}" for position, block in enumerate(self.blocks)]
        if self.bases:
            parts[: self.base_size] = ["base"]
        sharing = self.sharing.describe()
        if sharing:
            parts.append(sharing)
        if not parts:
            parts.append("linear")
        if self.drop:
            parts.append(f"without {','.join(self.drop)}")
        if self.features:
            parts.append(f"with {self.features.describe()}")
        return " ".join(parts)

    def to_json(self) -> dict[str, Any]:
        """Return the content of the architecture's file, which leaves out whatever is at its default."""
        optional = {
            "groups": {group: list(columns) for group, columns in self.groups},
            "drop": list(self.drop),
            "bases": list(self.bases),
            "features": _non_default_fields(self.features),
            "sharing": _non_default_fields(self.sharing),
        }
        blocks = [block.to_json() for block in self.blocks]
        return {"blocks": blocks} | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, content: Any) -> "Architecture":
        """Read what `to_json` wrote, or raise `ValueError` or `UserError` if it is malformed.

        Only the structure is checked here. `check_blocks` checks the blocks' types and options.
        """
        entries = content.get("blocks") if isinstance(content, dict) else None
        if not isinstance(entries, list) or len(entries) > MAX_BLOCKS:
            raise ValueError(f'an architecture is {{"blocks": [...]}} with at most {MAX_BLOCKS} blocks')
        groups = _parse_groups(content.get("groups", {}))
        bases = _parse_bases(content.get("bases", []), len(entries))
        blocks = tuple(Block.from_json(position, entry) for position, entry in enumerate(entries))
        features = parse(FeatureSet, content.get("features", {}), 'An architecture\'s "features"')
        sharing = _parse_sharing(content.get("sharing", {}), len(blocks))
        drop = parse_names(content.get("drop", []), '"drop"')
        return cls(blocks, groups, drop, bases, features, sharing)

    def save(self, path: Path) -> None:
        """Write the architecture to a JSON file."""
        formats.ARCHITECTURE.write(path, self.to_json())

    @classmethod
    def load(cls, path: Path) -> "Architecture":
        """Read an architecture's JSON file, or raise a `UserError` that says what is wrong with it."""
        try:
            return cls.from_json(formats.ARCHITECTURE.read(path))
        except ValueError as error:
            raise UserError(f"{path}: {error}.") from None

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Make `plain` and `parse` give an architecture inside another document the form of its own file."""
        writer = core_schema.plain_serializer_function_ser_schema(cls.to_json)
        return core_schema.no_info_plain_validator_function(cls.from_json, serialization=writer)

    def _base_positions(self) -> dict[int, int]:
        """Return the map from old to new positions under which the blocks of the base stay in place."""
        return {position: position for position in range(self.base_size)}


def _non_default_fields(settings: FeatureSet | Sharing) -> dict[str, Any]:
    defaults = plain(type(settings)())
    return {name: value for name, value in plain(settings).items() if value != defaults[name]}


def _parse_groups(content: Any) -> Grouping:
    if not isinstance(content, dict) or content.keys() & set(KINDS):
        raise ValueError(f'"groups" maps names other than {list(KINDS)} to lists of columns')
    return grouping({group: parse_names(columns, f"group {group!r}") for group, columns in content.items()})


def _parse_bases(content: Any, block_count: int) -> tuple[int, ...]:
    if isinstance(content, list) and all(type(size) is int and 0 <= size <= block_count for size in content):
        return tuple(content)
    raise ValueError(f'"bases" lists counts of leading blocks, not {content!r}')


def _parse_sharing(content: Any, block_count: int) -> Sharing:
    sharing = parse(Sharing, content, 'An architecture\'s "sharing"')
    if any(position >= block_count for positions in sharing.reads for position in positions):
        reads = plain(sharing)["reads"]
        raise ValueError(f'"reads" lists positions of its {block_count} blocks, not {reads}')
    return sharing
