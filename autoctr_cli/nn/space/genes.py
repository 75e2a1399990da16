"""Draw and mutate genomes: rows of slots, each holding a block, and the columns left out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block, Blocks
from autoctr_cli.nn.space.feature_choices import Raw
from autoctr_cli.nn.space.ordering import ready

T = TypeVar("T")

EMPTY = Block("")


class Genome(NamedTuple):
    """A row of slots, which `Space.express` turns into an architecture."""

    blocks: Blocks  # after the base, whose positions their links count too
    drop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Genes:
    """The paper's sampler and mutator of genomes, which draws each gene uniformly."""

    types: Mapping[str, BlockType]
    raw_choices: Sequence[Raw]
    slots: int
    base: tuple[Block, ...]
    full: bool  # whether every slot has to hold a block

    def draw(self, slots: int, rng: Generator) -> Genome:
        blocks: list[Block] = []
        for _ in range(slots):
            name = pick([EMPTY.type] * (not self.full) + list(self.types), rng)
            blocks.append(EMPTY if name == EMPTY.type else self.new_block(name, blocks, rng))
        return Genome(blocks)

    def new_block(self, name: str, before: Blocks, rng: Generator) -> Block:
        inputs = self._links(before, rng)
        block = self._of_type(name, rng)._replace(inputs=inputs)
        block = block._replace(raw=self._raw(block, before, "raw", self.raw_choices, rng))
        if self.types[name].two_sets:
            block = block._replace(inputs_b=self._links(before, rng))
            block = block._replace(raw_b=self._raw(block, before, "raw_b", self.raw_choices, rng))
        return block

    def mutants(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        """Without end, genomes that differ from the parent's in one gene."""
        while True:
            yield from self._round(parent, rng)

    def extensions(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        """Without end, the parent's genome with one more block or one more link."""
        blocks, first = list(parent.blocks[len(self.base) :]), len(self.base)
        free = [
            (reader, key, source)
            for reader, block in enumerate(blocks)
            for key in ("inputs", "inputs_b")[: 1 + bool(block.raw_b or block.inputs_b)]
            for source in range(first + reader)
            if source not in getattr(block, key)
        ]
        for turn in itertools.count():
            if free and (turn % 4 == 3 or len(blocks) == self.slots):
                reader, key, source = pick(free, rng)
                grown = [*blocks[:reader], _toggled(blocks[reader], key, source), *blocks[reader + 1 :]]
            else:
                grown = self._with_new_block(blocks, rng)
            yield Genome(grown, parent.drop)

    def _with_new_block(self, blocks: list[Block], rng: Generator) -> list[Block]:
        """At the end, or else before a block that then reads it."""
        slot = int(rng.integers(len(blocks))) if blocks and rng.random() < 0.4 else len(blocks)
        position = len(self.base) + slot
        moved = {i: i + (i >= position) for i in range(len(self.base) + len(blocks))}
        after = [block.relinked(moved) for block in blocks[slot:]]
        after[:1] = [_toggled(reader, "inputs", position) for reader in after[:1]]
        return [*blocks[:slot], self.new_block(pick(list(self.types), rng), blocks[:slot], rng), *after]

    def _round(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        row = self._lay_out(parent, rng)
        for slot in rng.permutation(self.slots).tolist():
            mutant = self._mutate(row[slot], row[:slot], rng)
            yield Genome([*row[:slot], mutant, *row[slot + 1 :]], parent.drop)

    def _lay_out(self, parent: Architecture, rng: Generator) -> list[Block]:
        """The parent's blocks in random slots, in a random valid order.

        The other slots hold blocks without inputs, which one mutation can bring to life.
        """
        first = len(self.base)
        free = sorted(rng.permutation(self.slots)[: len(parent.blocks) - first].tolist())
        row = [self._of_type(pick(list(self.types), rng), rng) for _ in range(self.slots)]
        placed = {position: position for position in range(first)}
        for slot in free:
            chosen, row[slot] = pick(list(ready(parent.blocks, placed).items()), rng)
            placed[chosen] = first + slot
        return row

    def _mutate(self, block: Block, before: Blocks, rng: Generator) -> Block:
        kind, sources = self.types[block.type], len(self.base) + len(before)
        # In the order of `choices`, on which the paper's space depends for its draws.
        tunable = [name for name in {**kind.choices(), **kind.genes} if len({*kind.genes.get(name, ())}) > 1]
        genes = ["type", "raw"] + ["inputs"] * (sources > 0) + ["option"] * bool(tunable)
        gene = pick(genes + (["raw_b"] + ["inputs_b"] * (sources > 0)) * kind.two_sets, rng)
        if gene in ("raw", "raw_b"):
            others = [raw for raw in self.raw_choices if raw != getattr(block, gene)]
            raw = self._raw(block, before, gene, others, rng)
            return block._replace(raw=raw) if gene == "raw" else block._replace(raw_b=raw)
        if gene in ("inputs", "inputs_b"):
            return _toggled(block, gene, int(rng.integers(sources)))
        if gene == "option":
            name, options = pick(tunable, rng), dict(block.options)
            now = options.get(name, kind.defaults.get(name))
            options[name] = pick([value for value in kind.genes[name] if value != now], rng)
            return block._replace(options=tuple(sorted(options.items())))
        name = pick([name for name in (EMPTY.type, *self.types) if name != block.type], rng)
        if name == EMPTY.type:
            return EMPTY
        changed = block._replace(type=name, options=self._of_type(name, rng).options)
        return changed if self.types[name].two_sets else changed._replace(raw_b=(), inputs_b=())

    def _of_type(self, name: str, rng: Generator) -> Block:
        genes = self.types[name].genes.items()
        return Block(name, options=tuple((option, pick(values, rng)) for option, values in genes))

    def _links(self, before: Blocks, rng: Generator) -> tuple[int, ...]:
        return tuple(np.flatnonzero(rng.random(len(self.base) + len(before)) < 0.5).tolist())

    def _raw(self, block: Block, before: Blocks, gene: str, choices: Sequence[Raw], rng: Generator) -> Raw:
        return pick(choices, rng)


def pick(values: Sequence[T], rng: Generator) -> T:
    return values[int(rng.random() * len(values))]


def _toggled(block: Block, key: str, source: int) -> Block:
    links = tuple(sorted(set(getattr(block, key)) ^ {source}))
    return block._replace(inputs=links) if key == "inputs" else block._replace(inputs_b=links)
