"""The search space: which architectures it holds, and how a searcher moves among them."""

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

_SAMPLE_TRIES = 2000  # after so many rejected draws, the space counts as exhausted
_FULL_SIZE_TRIES = 200  # under a tight limit hardly any full-sized draw fits, so later draws are smaller
# Many mutants repeat a network or are not admitted. These bound the genomes that are tried to find children.
_TRIES_PER_CHILD = 3
_EXTRA_CHILD_TRIES = 30


class SpaceExhausted(Exception):
    """Random draws no longer find an architecture that the space admits and that has not been tried."""


@dataclass(frozen=True)
class Space:
    """The architectures that a search may try.

    `sample`, `neighbours` and `extensions` return only architectures that are in canonical form and that
    the space `admits`. Their argument `exclude` holds the `Architecture.key`s that they must not return.

    Attributes:
        types: The block types to search, by name.
        kinds: Which of "dense" and "sparse" the data has.
        slots: The most blocks in an architecture, not counting those of the base.
        affordable: Tells whether an architecture trains in the time that a trial has.
        min_blocks: The fewest blocks in an architecture, not counting those of the base.
        within_limits: Tells whether an architecture meets the user's limits on its cost.
        features: The feature groups and droppable columns of a feature-aware space. None gives the space of
            the AutoCTR paper, in which blocks read only "dense" and "sparse".
        base: A network, already pruned for the data, that every architecture contains unchanged.
        forced_drop: Columns that every random draw leaves out, since no network meets the limits with them.

    Example:
        >>> from autoctr_cli.nn.blocks.catalogue import block_types
        >>> space = Space(block_types({"mlp": {}, "fm": {}, "dp": {}}), kinds=("dense", "sparse"))
        >>> rng = np.random.default_rng(0)
        >>> parent = space.sample(rng)
        >>> children = space.neighbours(parent, 5, rng)
        >>> len(children), all(space.admits(child) for child in children)
        (5, True)
    """

    types: Mapping[str, BlockType]
    kinds: tuple[str, ...]
    slots: int = BlocksSettings.slots
    affordable: Callable[[Architecture], bool] = lambda _: True
    min_blocks: int = 1
    within_limits: Callable[[Architecture], bool] = lambda _: True
    features: FeatureChoices | None = None
    base: Architecture | None = None
    forced_drop: tuple[str, ...] = ()

    @functools.cached_property
    def root(self) -> Architecture:
        """The architecture that all others in the space extend: the base, or else one without blocks."""
        empty = Architecture((), self.features.groups if self.features else ())
        return empty.merged_into(self.base) if self.base else empty

    @functools.cached_property
    def raw_choices(self) -> list[Raw]:
        """The raw inputs that an input set may have, beginning with none at all."""
        return self.features.raw_choices if self.features else subsets(self.kinds)

    @functools.cached_property
    def genes(self) -> Genes:
        """The sampler and mutator of the space's genomes."""
        full = self.min_blocks >= self.slots
        if self.features:
            return AwareGenes(self.types, self.raw_choices, self.slots, self.root.blocks, full, self.features)
        return Genes(self.types, self.raw_choices, self.slots, self.root.blocks, full)

    @functools.cached_property
    def droppable(self) -> list[str]:
        """The names of the columns that an architecture may leave out."""
        return self.features.columns.names if self.features and self.features.drops else []

    def admits(self, architecture: Architecture) -> bool:
        """Tell whether a canonical architecture lies in this space. A base may do so with no block added."""
        base_size = len(self.root.blocks)
        added = architecture.blocks[base_size:]
        is_base_alone = self.base is not None and not added
        return (
            architecture.blocks[:base_size] == self.root.blocks
            and (self.min_blocks <= len(added) <= self.slots or is_base_alone)
            and all(map(self._offers, added))
            and self._allows_drop(architecture.drop)
            and self._interactions_cross_groups(architecture)
            and self.within_limits(architecture)
            and self.affordable(architecture)
        )

    def sample(self, rng: np.random.Generator, exclude: Container[str] = ()) -> Architecture:
        """Return a random architecture, or raise `SpaceExhausted` if many draws find none."""
        for attempt in range(_SAMPLE_TRIES):
            is_full_size = attempt < _FULL_SIZE_TRIES
            slots = self.slots if is_full_size else int(rng.integers(self.min_blocks, self.slots + 1))
            genome = self.genes.draw(slots, rng)
            architecture = self.express(genome.blocks, (*genome.drop, *self.forced_drop))
            if architecture.key not in exclude and self.admits(architecture):
                return architecture
        raise SpaceExhausted

    def neighbours(
        self, parent: Architecture, count: int, rng: np.random.Generator, exclude: Container[str] = ()
    ) -> list[Architecture]:
        """Return up to `count` distinct architectures, each one gene away from `parent`, in random order."""
        return self._children(parent, self.genes.mutants(parent, rng), count, exclude)

    def extensions(
        self, parent: Architecture, count: int, rng: np.random.Generator, exclude: Container[str] = ()
    ) -> list[Architecture]:
        """Return up to `count` distinct architectures, each with one block or one link more than `parent`."""
        return self._children(parent, self.genes.extensions(parent, rng), count, exclude)

    def express(self, blocks: Sequence[Block], drop: Sequence[str] = ()) -> Architecture:
        """Return the canonical architecture that a genome stands for. The space need not admit it.

        Args:
            blocks: The content of the slots, which follow the blocks of the base.
            drop: The columns to leave out. A space that drops no columns ignores them.
        """
        root = self.root
        drop = tuple(sorted(set(drop))) if self.droppable else root.drop
        added = tuple(self._canonical_block(block, drop) for block in blocks)
        architecture = replace(root, blocks=root.blocks + added, drop=drop)
        return architecture.canonical((*self.kinds, *dict(root.groups)))

    def adopt(self, architecture: Architecture) -> Architecture:
        """Return an architecture from elsewhere in this space's canonical form, beside the base if any."""
        if self.base and not architecture.bases:
            architecture = architecture.merged_into(self.base)
        return self.express(architecture.blocks[architecture.base_size :], architecture.drop)

    def with_block_on_top(self, architecture: Architecture, name: str) -> Architecture:
        """Return an architecture with one more block, of this type and a middling size, below its head."""
        options = tuple(
            (option, values[len(values) // 2]) for option, values in self.types[name].genes.items()
        )
        inputs = tuple(architecture.head_blocks())
        block = Block(name, () if inputs else KINDS, inputs, options)
        return replace(architecture, blocks=(*architecture.blocks, block))

    def vector(self, architecture: Architecture) -> np.ndarray:
        """Encode an architecture of this space as float32 features, for a model that predicts its quality.

        All vectors of a space have the same length. Each slot has a section, which is all zeros if the slot
        is empty, and otherwise holds (Song et al., 2020, Section 3.2):

        - the block's type, one-hot;
        - its raw inputs: one-hot among `raw_choices`, or multi-hot in a feature-aware space;
        - its links, multi-hot;
        - its options, each as the position of its value among those searched, counted from 1;
        - the raw inputs and links of its second set, if any type in the space has two sets.

        After the slots comes a 1 or a 0 for each `droppable` column, which says whether it is left out.
        """
        sections = np.zeros((self.slots, len(self._slot_layout)), np.float32)
        for section, block in zip(sections, architecture.blocks[len(self.root.blocks) :], strict=False):
            self._encode_block(block, section)
        dropped = np.array([name in architecture.drop for name in self.droppable], np.float32)
        return np.concatenate([sections.ravel(), dropped])

    def type_entries(self) -> dict[tuple[int, str], int]:
        """Map each (block position, type name) to the entry of a `vector` that is 1 for that combination."""
        base_size = len(self.root.blocks)
        layout = self._slot_layout
        return {
            (base_size + slot, name): slot * len(layout) + layout["type", name]
            for slot, name in itertools.product(range(self.slots), self.types)
        }

    @functools.cached_property
    def _slot_layout(self) -> dict[tuple[str, object], int]:
        """The index of each entry in a slot's section of the vector, such as that of ("type", "mlp")."""
        raw = (*KINDS, *dict(self.features.groups)) if self.features else self.raw_choices
        sources = [*raw, *range(len(self.root.blocks) + self.slots - 1)]
        has_second_sets = any(block_type.two_sets for block_type in self.types.values())
        parts: dict[str, Sequence[object]] = {
            "type": list(self.types),
            "first set": sources,
            "option": sorted({name for block_type in self.types.values() for name in block_type.genes}),
            "second set": sources if has_second_sets else [],
        }
        entries = ((part, name) for part, names in parts.items() for name in names)
        return {entry: index for index, entry in enumerate(entries)}

    def _encode_block(self, block: Block, section: np.ndarray) -> None:
        """Write a block into its slot's section of the vector, which holds zeros."""
        layout = self._slot_layout
        block_type = self.types[block.type]
        section[layout["type", block.type]] = 1
        input_sets = [("first set", block.raw, block.inputs)]
        if block_type.two_sets:
            input_sets.append(("second set", block.raw_b, block.inputs_b))
        for part, raw, links in input_sets:
            raw_entries = raw if self.features else [raw]
            for source in (*raw_entries, *links):
                section[layout[part, source]] = 1
        options = {**block_type.defaults, **dict(block.options)}
        for name, values in block_type.genes.items():
            section[layout["option", name]] = values.index(options[name]) + 1

    def _children(
        self, parent: Architecture, genomes: Iterator[Genome], count: int, exclude: Container[str]
    ) -> list[Architecture]:
        """Express `genomes` until `count` distinct, new and admitted architectures are found or tries end."""
        children = []
        seen = {parent.key}
        for genome in itertools.islice(genomes, _TRIES_PER_CHILD * count + _EXTRA_CHILD_TRIES):
            child = self.express(genome.blocks, genome.drop)
            if child.key not in seen and child.key not in exclude and self.admits(child):
                children.append(child)
                if len(children) == count:
                    break
            seen.add(child.key)
        return children

    def _canonical_block(self, block: Block, drop: tuple[str, ...]) -> Block:
        """Return the block without options that are at their defaults, and with canonical raw inputs."""
        if block.options and block.type in self.types:
            defaults = self.types[block.type].defaults.items()
            block = block._replace(
                options=tuple(option for option in block.options if option not in defaults)
            )
        if not self.features:
            return block
        return block._replace(
            raw=self.features.canonical_raw(block.raw, drop),
            raw_b=self.features.canonical_raw(block.raw_b, drop),
        )

    def _offers(self, block: Block) -> bool:
        """Tell whether the block's type, raw inputs and options are all among those that are searched."""
        block_type = self.types.get(block.type)
        if not block_type or block.raw not in self.raw_choices or block.raw_b not in self.raw_choices:
            return False
        if block.has_second_set and not block_type.two_sets:
            return False
        given = dict(block.options)
        if not given.keys() <= block_type.genes.keys():
            return False
        options = {**block_type.defaults, **given}
        return all(options.get(name) in values for name, values in block_type.genes.items())

    def _allows_drop(self, drop: tuple[str, ...]) -> bool:
        """Tell whether an architecture may leave out these columns. It must always keep at least one."""
        return set(drop) < set(self.droppable) if self.droppable else drop == self.root.drop

    def _interactions_cross_groups(self, architecture: Architecture) -> bool:
        """Tell whether two or more feature groups reach each added interaction, if the data has two."""
        if not self.features:
            return True
        columns = self.features.columns.without(architecture.drop)
        groups = self.features.groups
        if len(columns.groups_of(KINDS, groups)) < 2:
            return True
        meanings = propagate(architecture.blocks, self.types, columns, groups)
        added = list(zip(architecture.blocks, meanings, strict=True))[len(self.root.blocks) :]
        return all(len(groups_in(meaning)) > 1 for block, meaning in added if interacts(block, self.types))
