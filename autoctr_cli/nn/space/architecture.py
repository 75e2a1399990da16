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
from autoctr_cli.nn.space.block import Block, names
from autoctr_cli.nn.space.columns import KINDS, Grouping, grouping
from autoctr_cli.nn.space.ordering import least_order, orders
from autoctr_cli.nn.space.sharing import Sharing

MAX_BLOCKS = 64


@dataclass(frozen=True)
class Architecture:
    """A graph of blocks, each listed after its inputs, and the features that it reads."""

    blocks: tuple[Block, ...]
    groups: Grouping = ()  # the columns behind each group that blocks may read
    drop: tuple[str, ...] = ()  # columns that the network does without
    # Each is a count of leading blocks that were a network of their own, and keep their links to the head.
    bases: tuple[int, ...] = ()
    features: FeatureSet = field(default_factory=FeatureSet)
    sharing: Sharing = field(default_factory=Sharing)

    @functools.cached_property
    def key(self) -> str:
        """Equal for equal networks on one grouping, provided that both are in canonical form."""
        blocks = [block if block.raw_b or block.inputs_b else block[:4] for block in self.blocks]
        content: object = [blocks, self.drop, self.bases] if self.drop or self.bases else blocks
        content = [content, plain(self.features)] if self.features else content
        content = [content, plain(self.sharing)] if self.sharing else content
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    @property
    def fixed(self) -> int:
        """How many blocks belong to the base."""
        return max(self.bases, default=0)

    @property
    def groups_read(self) -> set[str]:
        return {name for block in self.blocks for name in (*block.raw, *block.raw_b)} - set(KINDS)

    def pruned(self, raw: Collection[str] | None = None) -> "Architecture":
        """The same network on data with only these `raw` inputs, without the blocks that nothing reaches."""
        blocks: list[Block] = []
        moved: dict[int, int] = {}
        for position, block in enumerate(self.blocks):
            if (left := block.pruned(raw, moved)) is not None:
                moved[position] = len(blocks)
                blocks.append(left)
        bases = tuple(sum(position < count for position in moved) for count in self.bases)
        return replace(self, blocks=tuple(blocks), bases=bases, sharing=self.sharing.relinked(moved))

    def canonical(self, raw: Collection[str] | None = None) -> "Architecture":
        """The pruned network, with the blocks after its base in an order that depends on the graph alone."""
        if (pruned := self.pruned(raw)).sharing.reads:  # its heads name the blocks by their places
            return pruned
        added = least_order(pruned.blocks, {i: i for i in range(pruned.fixed)})
        return replace(pruned, blocks=pruned.blocks[: pruned.fixed] + added)

    def orders(self) -> Iterator[tuple[Block, ...]]:
        """The blocks after the base, in every order that keeps each one after its inputs."""
        return orders(self.blocks, {i: i for i in range(self.fixed)})

    def to_head(self) -> list[int]:
        """The blocks that the head reads: those that no block reads, or none of their own base."""
        ends = [min(n for n in (*self.bases, len(self.blocks)) if n > i) for i in range(len(self.blocks))]
        read = {i for reader, block in enumerate(self.blocks) for i in block.links if reader < ends[i]}
        return [position for position in range(len(self.blocks)) if position not in read]

    def kept_from_head(self) -> tuple[str, ...]:
        """The raw inputs whose columns the head does not read."""
        blocks = self.blocks[: min(self.bases, default=len(self.blocks))]
        return tuple(sorted({name for block in blocks for name in (*block.raw, *block.raw_b)}))

    def holds(self, base: "Architecture") -> bool:
        """Whether that is its base already, perhaps pruned for data with only one kind of feature."""
        forms = (base.pruned({*kinds, *base.groups_read}).blocks for kinds in (KINDS, KINDS[:1], KINDS[1:]))
        return any(len(form) in self.bases and self.blocks[: len(form)] == form for form in forms)

    def merged_into(self, base: "Architecture") -> "Architecture":
        """`base` as it is, and these blocks beside it. The base decides which columns are dropped."""
        if self.holds(base):
            return self
        count = len(base.blocks)
        moved = {position: count + position for position in range(len(self.blocks))}
        blocks = base.blocks + tuple(block.relinked(moved) for block in self.blocks)
        groups = grouping(dict(self.groups) | dict(base.groups))
        bases = tuple(sorted({*base.bases, count}))
        sharing = (base.sharing or self.sharing).relinked({})
        return Architecture(blocks, groups, base.drop, bases, base.features or self.features, sharing)

    def describe(self) -> str:
        """One line, such as `0=dp(sparse) 1=mlp[128](dense,0)`."""
        parts = [f"{position}={block.describe()}" for position, block in enumerate(self.blocks)]
        if self.bases:
            parts[: self.fixed] = ["base"]
        parts += filter(None, [self.sharing.describe()])
        parts = (parts or ["linear"]) + [f"without {','.join(self.drop)}"] * bool(self.drop)
        return " ".join(parts + [f"with {self.features.describe()}"] * bool(self.features))

    def to_json(self) -> dict[str, Any]:
        groups = {group: list(columns) for group, columns in self.groups}
        optional = {
            "groups": groups,
            "drop": list(self.drop),
            "bases": list(self.bases),
            "features": _changed(self.features),
            "sharing": _changed(self.sharing),
        }
        blocks = [block.to_json() for block in self.blocks]
        return {"blocks": blocks} | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, content: Any) -> "Architecture":
        blocks = content.get("blocks") if isinstance(content, dict) else None
        if not isinstance(blocks, list) or len(blocks) > MAX_BLOCKS:
            raise ValueError(f'an architecture is {{"blocks": [...]}} with at most {MAX_BLOCKS} blocks')
        groups, bases = content.get("groups", {}), content.get("bases", [])
        if not isinstance(groups, dict) or groups.keys() & set(KINDS):
            raise ValueError(f'"groups" maps names other than {list(KINDS)} to lists of columns')
        if not isinstance(bases, list) or any(type(n) is not int or not 0 <= n <= len(blocks) for n in bases):
            raise ValueError(f'"bases" lists counts of leading blocks, not {bases!r}')
        graph = tuple(Block.from_json(position, block) for position, block in enumerate(blocks))
        members = {group: names(columns, f"group {group!r}") for group, columns in groups.items()}
        features = parse(FeatureSet, content.get("features", {}), 'An architecture\'s "features"')
        sharing = parse(Sharing, content.get("sharing", {}), 'An architecture\'s "sharing"')
        if any(position >= len(graph) for each in sharing.reads for position in each):
            raise ValueError(
                f'"reads" lists positions of its {len(graph)} blocks, not {plain(sharing)["reads"]}'
            )
        drop = names(content.get("drop", []), '"drop"')
        return cls(graph, grouping(members), drop, tuple(bases), features, sharing)

    def save(self, path: Path) -> None:
        formats.ARCHITECTURE.write(path, self.to_json())

    @classmethod
    def load(cls, path: Path) -> "Architecture":
        try:
            return cls.from_json(formats.ARCHITECTURE.read(path))
        except ValueError as error:
            raise UserError(f"{path}: {error}.") from None

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Inside any other document, an architecture has the same JSON form as in its own file."""
        writer = core_schema.plain_serializer_function_ser_schema(cls.to_json)
        return core_schema.no_info_plain_validator_function(cls.from_json, serialization=writer)


def _changed(value: FeatureSet | Sharing) -> dict[str, Any]:
    defaults = plain(type(value)())
    return {key: each for key, each in plain(value).items() if each != defaults[key]}
