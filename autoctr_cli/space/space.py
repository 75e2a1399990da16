"""The search space of the paper's Section 3: sampling, mutation and the vector encoding."""

import functools
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from autoctr_cli.blocks.base import BlockType
from autoctr_cli.space.architecture import Architecture, Block

T = TypeVar("T")

_EMPTY = Block("")
_TRIES = 2000


class SpaceExhausted(Exception):
    """No admitted architecture is left that has not been tried."""


@dataclass(frozen=True)
class Space:
    """Everything that it returns is canonical, has at least `min_blocks` blocks, and is `affordable`."""

    types: Mapping[str, BlockType]
    groups: tuple[str, ...]
    slots: int = 7
    affordable: Callable[[Architecture], bool] = lambda _: True
    min_blocks: int = 1

    @functools.cached_property
    def raw_choices(self) -> list[tuple[str, ...]]:
        return [
            raw for n in range(len(self.groups) + 1) for raw in itertools.combinations(sorted(self.groups), n)
        ]

    @functools.cached_property
    def option_names(self) -> list[str]:
        return sorted({name for kind in self.types.values() for name in kind.choices()})

    def admits(self, architecture: Architecture) -> bool:
        """Whether a canonical architecture lies in this space."""
        blocks = architecture.blocks
        fits = self.min_blocks <= len(blocks) <= self.slots
        return fits and all(map(self._offers, blocks)) and self.affordable(architecture)

    def sample(self, rng: np.random.Generator, exclude: Container[str] = ()) -> Architecture:
        """A random architecture whose key is not in `exclude`. Each gene is drawn uniformly."""
        for attempt in range(_TRIES):
            # Under a tight limit hardly any full-sized draw is affordable, so later draws are smaller.
            slots = (
                self.slots if attempt < _TRIES // 10 else int(rng.integers(self.min_blocks, self.slots + 1))
            )
            found = self.express([self._random_block(slot, rng) for slot in range(slots)])
            if found.key not in exclude and self.admits(found):
                return found
        raise SpaceExhausted

    def neighbours(
        self, parent: Architecture, count: int, rng: np.random.Generator, exclude: Container[str] = ()
    ) -> list[Architecture]:
        """Up to `count` distinct architectures, each one gene away from `parent`, in random order."""
        found, seen = [], {parent.key}
        for genome in itertools.islice(self._mutants(parent, rng), 3 * count + 30):
            child = self.express(genome)
            if child.key not in seen and child.key not in exclude and self.admits(child):
                found.append(child)
                if len(found) == count:
                    break
            seen.add(child.key)
        return found

    def express(self, genome: Sequence[Block]) -> Architecture:
        """The network that a row of slots stands for."""
        return Architecture(tuple(genome)).canonical(self.groups)

    def vector(self, architecture: Architecture) -> np.ndarray:
        """Per slot: type and raw inputs one-hot, links multi-hot, options as ordinals from 1."""
        names = list(self.types)
        links = len(names) + len(self.raw_choices)
        options = links + self.slots - 1
        rows = np.zeros((self.slots, options + len(self.option_names)), np.float32)
        for row, block in zip(rows, architecture.blocks, strict=False):
            row[names.index(block.type)] = row[len(names) + self.raw_choices.index(block.raw)] = 1
            for source in block.inputs:
                row[links + source] = 1
            for name, value in block.options:
                ordinal = self.types[block.type].choices()[name].index(value) + 1
                row[options + self.option_names.index(name)] = ordinal
        return rows.ravel()

    def type_entries(self) -> dict[tuple[int, str], int]:
        """Where the vector says that the block at a position has a type."""
        per_slot = len(self.vector(Architecture(()))) // self.slots
        pairs = itertools.product(range(self.slots), enumerate(self.types))
        return {(slot, name): slot * per_slot + offset for slot, (offset, name) in pairs}

    def _offers(self, block: Block) -> bool:
        if block.type not in self.types or block.raw not in self.raw_choices:
            return False
        choices, options = self.types[block.type].choices(), dict(block.options)
        return options.keys() == choices.keys() and all(options[name] in choices[name] for name in options)

    def _of_type(self, name: str, rng: np.random.Generator) -> Block:
        choices = sorted(self.types[name].choices().items())
        return Block(name, options=tuple((option, _pick(values, rng)) for option, values in choices))

    def _random_block(self, slot: int, rng: np.random.Generator) -> Block:
        name = _pick([_EMPTY.type] * (self.min_blocks < self.slots) + list(self.types), rng)
        if name == _EMPTY.type:
            return _EMPTY
        inputs = tuple(np.flatnonzero(rng.random(slot) < 0.5).tolist())
        return self._of_type(name, rng)._replace(raw=_pick(self.raw_choices, rng), inputs=inputs)

    def _mutants(self, parent: Architecture, rng: np.random.Generator) -> Iterator[list[Block]]:
        while True:
            genome = self._lay_out(parent, rng)
            for slot in rng.permutation(self.slots).tolist():
                yield [*genome[:slot], self._mutate(genome[slot], slot, rng), *genome[slot + 1 :]]

    def _lay_out(self, parent: Architecture, rng: np.random.Generator) -> list[Block]:
        """The parent's blocks in random slots, in a random valid order.

        The other slots hold blocks without inputs, which one mutation can bring to life.
        """
        free = sorted(rng.permutation(self.slots)[: len(parent.blocks)].tolist())
        genome = [self._of_type(_pick(list(self.types), rng), rng) for _ in range(self.slots)]
        placed: dict[int, int] = {}
        for slot in free:
            ready = [
                i for i, b in enumerate(parent.blocks) if i not in placed and set(b.inputs) <= placed.keys()
            ]
            chosen = _pick(ready, rng)
            placed[chosen], block = slot, parent.blocks[chosen]
            genome[slot] = block._replace(inputs=tuple(placed[i] for i in block.inputs))
        return genome

    def _mutate(self, block: Block, slot: int, rng: np.random.Generator) -> Block:
        choices = self.types[block.type].choices()
        tunable = [name for name, values in choices.items() if len(set(values)) > 1]
        gene = _pick(["type", "raw"] + ["link"] * (slot > 0) + ["option"] * bool(tunable), rng)
        if gene == "raw":
            return block._replace(raw=_pick([raw for raw in self.raw_choices if raw != block.raw], rng))
        if gene == "link":
            return block._replace(inputs=tuple(set(block.inputs) ^ {int(rng.integers(slot))}))
        if gene == "option":
            name, options = _pick(tunable, rng), dict(block.options)
            options[name] = _pick([value for value in choices[name] if value != options[name]], rng)
            return block._replace(options=tuple(options.items()))
        name = _pick([name for name in (_EMPTY.type, *self.types) if name != block.type], rng)
        if name == _EMPTY.type:
            return _EMPTY
        return self._of_type(name, rng)._replace(raw=block.raw, inputs=block.inputs)


def _pick(values: Sequence[T], rng: np.random.Generator) -> T:
    return values[int(rng.random() * len(values))]
