"""The search space: which architectures it holds, and how to reach them."""

import functools
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.search import BlocksSettings
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.aware import AwareGenes
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.feature_choices import FeatureChoices, Raw, subsets
from autoctr_cli.nn.space.genes import Genes, Genome
from autoctr_cli.nn.space.semantics import groups_in, interacts, propagate

_TRIES = 2000


class SpaceExhausted(Exception):
    """No admitted architecture is left that has not been tried."""


@dataclass(frozen=True)
class Space:
    """The architectures that a search may try. All that it returns are canonical and admitted."""

    types: Mapping[str, BlockType]
    kinds: tuple[str, ...]  # those of `dense` and `sparse` that the data has
    slots: int = BlocksSettings.slots  # like `min_blocks`, counted after the base
    affordable: Callable[[Architecture], bool] = lambda _: True  # in time
    min_blocks: int = 1
    within_limits: Callable[[Architecture], bool] = lambda _: True
    features: FeatureChoices | None = None  # makes it feature-aware
    base: Architecture | None = None  # pruned for the data
    forced_drop: tuple[str, ...] = ()  # columns to leave out, where nothing meets the limits with them

    @functools.cached_property
    def root(self) -> Architecture:
        """What all its architectures extend: the base, or no block at all."""
        empty = Architecture((), self.features.groups if self.features else ())
        return empty.merged_into(self.base) if self.base else empty

    @functools.cached_property
    def raw_choices(self) -> list[Raw]:
        return self.features.raw_choices if self.features else subsets(self.kinds)

    @functools.cached_property
    def genes(self) -> Genes:
        parts = self.types, self.raw_choices, self.slots, self.root.blocks, self.min_blocks >= self.slots
        return AwareGenes(*parts, self.features) if self.features else Genes(*parts)

    @functools.cached_property
    def droppable(self) -> list[str]:
        return self.features.columns.names if self.features and self.features.drops else []

    def admits(self, architecture: Architecture) -> bool:
        """Whether a canonical architecture lies in this space. A base does so by itself."""
        first = len(self.root.blocks)
        added = architecture.blocks[first:]
        return (
            architecture.blocks[:first] == self.root.blocks
            and (self.min_blocks <= len(added) <= self.slots or bool(self.base and not added))
            and all(map(self._offers, added))
            and self._uses_features_well(architecture)
            and self.within_limits(architecture)
            and self.affordable(architecture)
        )

    def sample(self, rng: np.random.Generator, exclude: Container[str] = ()) -> Architecture:
        """A random architecture whose key is not in `exclude`."""
        for attempt in range(_TRIES):
            # Under a tight limit hardly any full-sized draw is affordable, so later draws are smaller.
            full = attempt < _TRIES // 10
            slots = self.slots if full else int(rng.integers(self.min_blocks, self.slots + 1))
            blocks, drop = self.genes.draw(slots, rng)
            found = self.express(blocks, (*drop, *self.forced_drop))
            if found.key not in exclude and self.admits(found):
                return found
        raise SpaceExhausted

    def neighbours(
        self, parent: Architecture, count: int, rng: np.random.Generator, exclude: Container[str] = ()
    ) -> list[Architecture]:
        """Up to `count` distinct architectures, each one gene away from `parent`, in random order."""
        return self._distinct(parent, self.genes.mutants(parent, rng), count, exclude)

    def extensions(
        self, parent: Architecture, count: int, rng: np.random.Generator, exclude: Container[str] = ()
    ) -> list[Architecture]:
        """Up to `count` distinct architectures, each with one block or one link more than `parent`."""
        return self._distinct(parent, self.genes.extensions(parent, rng), count, exclude)

    def express(self, blocks: Sequence[Block], drop: Sequence[str] = ()) -> Architecture:
        """The network that a row of slots after the base stands for."""
        root = self.root
        drop = tuple(sorted(set(drop))) if self.droppable else root.drop
        whole = replace(root, blocks=(*root.blocks, *(self._usual(b, drop) for b in blocks)), drop=drop)
        return whole.canonical((*self.kinds, *dict(root.groups)))

    def adopt(self, architecture: Architecture) -> Architecture:
        """An architecture from elsewhere in this space's form, beside the base if there is one."""
        if self.base and not architecture.bases:
            architecture = architecture.merged_into(self.base)
        return self.express(architecture.blocks[architecture.fixed :], architecture.drop)

    def vector(self, architecture: Architecture) -> np.ndarray:
        """A row for each slot, and then a mark for each dropped column.

        A row has the type one-hot, the raw inputs, the links multi-hot and the options as ordinals
        from 1. The raw inputs and links of a second set follow, if any type has one.
        """
        entries, first = self._entries, len(self.root.blocks)
        rows = np.zeros((self.slots, len(entries)), np.float32)
        for row, block in zip(rows, architecture.blocks[first:], strict=False):
            row[entries["type", block.type]] = 1
            sets = (("a", block.raw, block.inputs), ("b", block.raw_b, block.inputs_b))
            for side, raw, links in sets[: 1 + self.types[block.type].two_sets]:
                for source in (*(raw if self.features else [raw]), *links):
                    row[entries[side, source]] = 1
            options = {**self.types[block.type].defaults, **dict(block.options)}
            for name, values in self.types[block.type].genes.items():
                row[entries["option", name]] = values.index(options[name]) + 1
        dropped = np.array([name in architecture.drop for name in self.droppable], np.float32)
        return np.concatenate([rows.ravel(), dropped])

    def type_entries(self) -> dict[tuple[int, str], int]:
        """Where the vector says that the block at a position has a type."""
        first, entries = len(self.root.blocks), self._entries
        pairs = itertools.product(range(self.slots), self.types)
        return {(first + slot, name): slot * len(entries) + entries["type", name] for slot, name in pairs}

    @functools.cached_property
    def _entries(self) -> dict[tuple[str, object], int]:
        """The layout of a slot's row. Grouped raw inputs are multi-hot, and the paper's one-hot."""
        raw = (*KINDS, *dict(self.features.groups)) if self.features else self.raw_choices
        sources = [*raw, *range(len(self.root.blocks) + self.slots - 1)]
        parts: dict[str, Sequence[object]] = {
            "type": list(self.types),
            "a": sources,
            "option": sorted({name for kind in self.types.values() for name in kind.genes}),
            "b": sources * any(kind.two_sets for kind in self.types.values()),
        }
        keys = ((part, name) for part, names in parts.items() for name in names)
        return {key: position for position, key in enumerate(keys)}

    def _distinct(
        self, parent: Architecture, genomes: Iterator[Genome], count: int, exclude: Container[str]
    ) -> list[Architecture]:
        found, seen = [], {parent.key}
        for genome in itertools.islice(genomes, 3 * count + 30):
            child = self.express(*genome)
            if child.key not in seen and child.key not in exclude and self.admits(child):
                found.append(child)
                if len(found) == count:
                    break
            seen.add(child.key)
        return found

    def _usual(self, block: Block, drop: tuple[str, ...]) -> Block:
        """The one form of a block: no option at its default, and its columns under their first name."""
        if block.options and block.type in self.types:
            defaults = self.types[block.type].defaults.items()
            block = block._replace(options=tuple(each for each in block.options if each not in defaults))
        if not self.features:
            return block
        name = self.features.usual_name
        return block._replace(raw=name(block.raw, drop), raw_b=name(block.raw_b, drop))

    def _offers(self, block: Block) -> bool:
        kind = self.types.get(block.type)
        if not kind or block.raw not in self.raw_choices or block.raw_b not in self.raw_choices:
            return False
        if (block.raw_b or block.inputs_b) and not kind.two_sets:
            return False
        given = dict(block.options)
        options = {**kind.defaults, **given}
        return given.keys() <= kind.genes.keys() and all(options.get(k) in v for k, v in kind.genes.items())

    def _uses_features_well(self, architecture: Architecture) -> bool:
        """Some column is kept, and each interaction has two groups to cross, if there are two."""
        dropped = set(architecture.drop)
        if not (dropped < set(self.droppable) if self.droppable else architecture.drop == self.root.drop):
            return False
        if not self.features:
            return True
        columns, groups = self.features.columns.without(architecture.drop), self.features.groups
        if len(columns.groups_of(KINDS, groups)) < 2:
            return True
        meanings = propagate(architecture.blocks, self.types, columns, groups)
        added = list(zip(architecture.blocks, meanings, strict=True))[len(self.root.blocks) :]
        return all(len(groups_in(meaning)) > 1 for block, meaning in added if interacts(block, self.types))
