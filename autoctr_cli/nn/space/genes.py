"""Draw and mutate genomes uniformly, as the AutoCTR paper does.

A genome is a row of slots, each of which holds a block or is empty. A gene is one choice within a slot:
the block's type, its raw inputs, one of its links or one of its options. Many genomes can stand for the
same network, and `Space.express` turns a genome into that network's canonical architecture.

A resumed search replays its draws, so the order in which this module uses its generator must stay the same.
"""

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
from autoctr_cli.nn.space.ordering import ready_blocks

T = TypeVar("T")

EMPTY = Block("")  # the content of an empty slot
LINK_CHANCE = 0.5  # of each possible link, which makes all sets of links equally likely
_NEW_LINK_INTERVAL = 4  # every fourth extension adds a link, and the others add a block
_INSERT_CHANCE = 0.4  # that a new block goes before an existing one, and not at the end


class Genome(NamedTuple):
    """A row of slots, and the columns to leave out.

    Attributes:
        blocks: The content of the slots, which follow the blocks of the base. Links are positions in the
            whole network, so they count the base's blocks too.
        drop: The columns that the network leaves out.
    """

    blocks: Blocks
    drop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Genes:
    """A sampler and mutator of genomes that draws each gene uniformly.

    In its methods, `before` holds the content of the slots before the one that is being drawn.

    Attributes:
        types: The block types to draw from, by name.
        raw_choices: The raw inputs to draw from for an input set.
        slots: The number of slots in a genome.
        base: The blocks that precede the slots. Blocks in the slots may read them.
        full: Whether a random draw must fill every slot.
    """

    types: Mapping[str, BlockType]
    raw_choices: Sequence[Raw]
    slots: int
    base: tuple[Block, ...]
    full: bool

    def draw(self, slots: int, rng: Generator) -> Genome:
        """Draw a genome of so many `slots`. Unless it must be full, being empty is as likely as any type."""
        type_names = list(self.types) if self.full else [EMPTY.type, *self.types]
        blocks: list[Block] = []
        for _ in range(slots):
            type_name = pick(type_names, rng)
            blocks.append(EMPTY if type_name == EMPTY.type else self.new_block(type_name, blocks, rng))
        return Genome(blocks)

    def new_block(self, type_name: str, before: Blocks, rng: Generator) -> Block:
        """Draw the links, options and raw inputs of a block of this type, for the slot after `before`."""
        inputs = self._draw_links(before, rng)
        block = self._draw_options(type_name, rng)._replace(inputs=inputs)
        block = block._replace(raw=self._draw_raw(block, before, "raw", self.raw_choices, rng))
        if self.types[type_name].two_sets:
            block = block._replace(inputs_b=self._draw_links(before, rng))
            block = block._replace(raw_b=self._draw_raw(block, before, "raw_b", self.raw_choices, rng))
        return block

    def mutants(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        """Yield, without end, genomes that differ from a genome of `parent` in one gene."""
        while True:
            yield from self._mutation_round(parent, rng)

    def extensions(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        """Yield, without end, genomes that have one block or one link more than `parent`."""
        blocks = list(parent.blocks[len(self.base) :])
        missing_links = self._missing_links(blocks)
        for turn in itertools.count(1):
            if missing_links and (turn % _NEW_LINK_INTERVAL == 0 or len(blocks) == self.slots):
                slot, gene, source = pick(missing_links, rng)
                grown = _with_slot(blocks, slot, _toggle_link(blocks[slot], gene, source))
            else:
                grown = self._with_new_block(blocks, rng)
            yield Genome(grown, parent.drop)

    def _missing_links(self, blocks: Blocks) -> list[tuple[int, str, int]]:
        """Return the links that could be added, each as (slot, "inputs" or "inputs_b", source)."""
        missing = []
        for slot, block in enumerate(blocks):
            genes = ("inputs", "inputs_b") if block.has_second_set else ("inputs",)
            for gene, source in itertools.product(genes, range(len(self.base) + slot)):
                if source not in getattr(block, gene):
                    missing.append((slot, gene, source))
        return missing

    def _with_new_block(self, blocks: list[Block], rng: Generator) -> list[Block]:
        """Return the blocks with a random new one, either at the end or before a block that then reads it."""
        inserts = bool(blocks) and rng.random() < _INSERT_CHANCE
        slot = int(rng.integers(len(blocks))) if inserts else len(blocks)
        position = len(self.base) + slot
        moved = {old: old if old < position else old + 1 for old in range(len(self.base) + len(blocks))}
        before = blocks[:slot]
        after = [block.relinked(moved) for block in blocks[slot:]]
        if after:
            after[0] = _toggle_link(after[0], "inputs", position)
        return [*before, self.new_block(self._draw_type(rng), before, rng), *after]

    def _mutation_round(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        """Lay `parent` out in the slots once, and yield one mutant for each slot, in random order."""
        row = self._lay_out(parent, rng)
        for slot in rng.permutation(self.slots).tolist():
            mutant = self._mutate(row[slot], row[:slot], rng)
            yield Genome(_with_slot(row, slot, mutant), parent.drop)

    def _lay_out(self, parent: Architecture, rng: Generator) -> list[Block]:
        """Return a random genome of `parent`: its blocks in random slots, in a random topological order.

        The other slots hold random blocks without inputs. These have no effect until a mutation gives them
        an input, which is how an architecture gains a block.
        """
        base_size = len(self.base)
        used_slots = sorted(rng.permutation(self.slots)[: len(parent.blocks) - base_size].tolist())
        row = [self._draw_options(self._draw_type(rng), rng) for _ in range(self.slots)]
        placed = {position: position for position in range(base_size)}
        for slot in used_slots:
            position, block = pick(list(ready_blocks(parent.blocks, placed).items()), rng)
            row[slot] = block
            placed[position] = base_size + slot
        return row

    def _mutate(self, block: Block, before: Blocks, rng: Generator) -> Block:
        """Return the block with one of its genes changed. Each kind of gene is equally likely."""
        earlier_blocks = len(self.base) + len(before)
        gene = pick(self._mutable_genes(block, can_link=earlier_blocks > 0), rng)
        if gene == "type":
            return self._mutate_type(block, rng)
        if gene == "option":
            return self._mutate_option(block, rng)
        if gene in ("inputs", "inputs_b"):
            return _toggle_link(block, gene, int(rng.integers(earlier_blocks)))
        other_choices = [raw for raw in self.raw_choices if raw != getattr(block, gene)]
        raw = self._draw_raw(block, before, gene, other_choices, rng)
        return block._replace(raw=raw) if gene == "raw" else block._replace(raw_b=raw)

    def _mutable_genes(self, block: Block, can_link: bool) -> list[str]:
        """Return the kinds of gene that the block can change. All but "option" are fields of `Block`."""
        block_type = self.types[block.type]
        genes = ["type", "raw"]
        if can_link:
            genes.append("inputs")
        if _tunable_options(block_type):
            genes.append("option")
        if block_type.two_sets:
            genes.append("raw_b")
            if can_link:
                genes.append("inputs_b")
        return genes

    def _mutate_type(self, block: Block, rng: Generator) -> Block:
        """Return an empty slot, or a block of another type with the same inputs and random options."""
        type_name = pick([name for name in (EMPTY.type, *self.types) if name != block.type], rng)
        if type_name == EMPTY.type:
            return EMPTY
        changed = block._replace(type=type_name, options=self._draw_options(type_name, rng).options)
        return changed if self.types[type_name].two_sets else changed._replace(raw_b=(), inputs_b=())

    def _mutate_option(self, block: Block, rng: Generator) -> Block:
        """Return the block with another value for one of its options."""
        block_type = self.types[block.type]
        name = pick(_tunable_options(block_type), rng)
        options = dict(block.options)
        current = options.get(name, block_type.defaults.get(name))
        options[name] = pick([value for value in block_type.genes[name] if value != current], rng)
        return block._replace(options=tuple(sorted(options.items())))

    def _draw_type(self, rng: Generator) -> str:
        return pick(list(self.types), rng)

    def _draw_options(self, type_name: str, rng: Generator) -> Block:
        """Return a block of this type that has random options and no inputs."""
        genes = self.types[type_name].genes
        return Block(type_name, options=tuple((name, pick(values, rng)) for name, values in genes.items()))

    def _draw_links(self, before: Blocks, rng: Generator) -> tuple[int, ...]:
        """Draw the positions of the earlier blocks that one input set reads."""
        earlier_blocks = len(self.base) + len(before)
        is_linked = rng.random(earlier_blocks) < self._link_chance(earlier_blocks)
        return tuple(np.flatnonzero(is_linked).tolist())

    def _link_chance(self, earlier_blocks: int) -> float:
        """Return the probability with which an input set reads any one of so many earlier blocks."""
        return LINK_CHANCE

    def _draw_raw(
        self, block: Block, before: Blocks, gene: str, choices: Sequence[Raw], rng: Generator
    ) -> Raw:
        """Draw one of `choices` for the block's `gene`, which is "raw" or "raw_b"."""
        return pick(choices, rng)


def pick(values: Sequence[T], rng: Generator) -> T:
    """Return one of the values at random. Unlike `rng.choice`, this does not turn them into an array."""
    return values[int(rng.random() * len(values))]


def _tunable_options(block_type: BlockType) -> list[str]:
    """Return the names of the options that have more than one value to search.

    They come in the order of `choices`, with the output type last, and not in the sorted order of `genes`.
    """
    names = {**block_type.choices(), **block_type.genes}
    return [name for name in names if len(set(block_type.genes.get(name, ()))) > 1]


def _toggle_link(block: Block, gene: str, source: int) -> Block:
    """Return the block with `source` added to or removed from its `gene`, "inputs" or "inputs_b"."""
    links = tuple(sorted(set(getattr(block, gene)) ^ {source}))
    return block._replace(inputs=links) if gene == "inputs" else block._replace(inputs_b=links)


def _with_slot(row: Blocks, slot: int, block: Block) -> list[Block]:
    return [*row[:slot], block, *row[slot + 1 :]]
