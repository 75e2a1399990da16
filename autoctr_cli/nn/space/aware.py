"""Draw and mutate genomes with regard to the features: a block gets the feature groups that suit it.

The idea comes from "Automatic Design of Neural Architectures for Recommendation and Ranking Tasks"
(Technical Disclosure Commons, 2019). An interaction block should cross different groups, such as the user's
features with the ad's, while an MLP does well as a tower over one group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block, Blocks
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.feature_choices import FeatureChoices, Raw
from autoctr_cli.nn.space.genes import LINK_CHANCE, Genes, Genome, pick
from autoctr_cli.nn.space.semantics import Meaning, groups_in, interacts, propagate

# The merits of a choice of raw inputs, which are its relative chances among the choices of its category.
_USELESS = 0.0
_ORDINARY = 1.0
_PREFERRED = 3.0
_LEAST_MERIT = 1e-9  # so that a draw is possible even if every choice is useless

# The categories of those choices.
_NO_RAW_INPUT = 0
_WHOLE_KINDS = 1  # "dense", "sparse" or both
_FEATURE_GROUPS = 2
_CATEGORIES = 3

_EXPECTED_LINKS = 1.0  # of an input set. With more links, nearly every block would see every group.
_DROP_CHANCE = 0.2  # that a random genome leaves out a column or a group
_RESTORE_CHANCE = 0.3  # that a mutation of the dropped columns is certain to bring some back


@dataclass(frozen=True)
class AwareGenes(Genes):
    """A sampler and mutator of genomes that favours suitable raw inputs, and that may also drop columns.

    `Space.genes` is one of these if the space has feature groups or may drop columns.

    Attributes:
        features: The data's columns, their groups, and what may be dropped.

    Example::

        if isinstance(space.genes, AwareGenes):
            chances = space.genes.chances(space.raw_choices, merits=[1.0] * len(space.raw_choices))
    """

    features: FeatureChoices

    def draw(self, slots: int, rng: Generator) -> Genome:
        """Draw a genome of at most so many `slots`, which sometimes leaves out a column or a group.

        The number of blocks is drawn first, and uniformly. If being empty were merely one more type, then
        with many types nearly every slot would be filled.
        """
        count = slots if self.full else int(rng.integers(1, slots + 1))
        blocks: list[Block] = []
        for _ in range(count):
            blocks.append(self.new_block(self._draw_type(rng), blocks, rng))
        drops = self.features.drops
        if drops and rng.random() < _DROP_CHANCE:
            return Genome(blocks, pick(drops, rng))
        return Genome(blocks)

    def chances(self, choices: Sequence[Raw], merits: Sequence[float]) -> np.ndarray:
        """Return the probability of drawing each of these choices of raw inputs, given each one's merit.

        There are three categories: no raw input, "dense" or "sparse", and feature groups. Each gets the
        same share however many choices it has, unless all of them are useless. Within a category, the share
        is divided in proportion to merit.
        """
        categories = np.array([_category(raw) for raw in choices])
        weights = np.array(merits) + _LEAST_MERIT
        category_weights = np.bincount(categories, weights)
        category_shares = np.zeros(_CATEGORIES)
        np.maximum.at(category_shares, categories, np.minimum(weights, _ORDINARY))
        shares = weights / category_weights[categories] * category_shares[categories]
        return shares / shares.sum()

    def _mutation_round(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        """Return one mutant for each slot, and among them one that differs in its dropped columns."""
        genomes = list(super()._mutation_round(parent, rng))
        if self.features.drops:
            mutant = Genome(parent.blocks[len(self.base) :], self._mutate_drop(set(parent.drop), rng))
            genomes.insert(int(rng.integers(len(genomes) + 1)), mutant)
        return iter(genomes)

    def _mutate_drop(self, dropped: set[str], rng: Generator) -> tuple[str, ...]:
        """Return the dropped columns after one more column or group is left out, or one is brought back."""
        choices = self.features.drops
        restorable = [columns for columns in choices if dropped.issuperset(columns)]
        if restorable and rng.random() < _RESTORE_CHANCE:
            choices = restorable
        chosen = set(pick(choices, rng))
        return tuple(dropped - chosen if dropped >= chosen else dropped | chosen)

    def _link_chance(self, earlier_blocks: int) -> float:
        return min(LINK_CHANCE, _EXPECTED_LINKS / max(earlier_blocks, 1))

    def _draw_raw(
        self, block: Block, before: Blocks, gene: str, choices: Sequence[Raw], rng: Generator
    ) -> Raw:
        meanings = propagate([*self.base, *before], self.types, self.features.columns, self.features.groups)
        if gene == "raw":
            merits = self._first_set_merits(block, choices, meanings)
        else:
            merits = self._second_set_merits(block, choices, meanings)
        return choices[rng.choice(len(choices), p=self.chances(choices, merits))]

    def _first_set_merits(self, block: Block, choices: Sequence[Raw], meanings: list[Meaning]) -> list[float]:
        """Rate each choice of raw inputs for a block's first set, given the earlier blocks' meanings."""
        linked_groups = groups_in(*(meanings[source] for source in block.inputs))
        earlier_terms = {term for meaning in meanings for term in meaning}
        crosses_within_set = interacts(block, self.types) and not self.types[block.type].two_sets

        def merit(raw: Raw) -> float:
            if not raw and not block.inputs:
                return _USELESS
            if not self.features.groups:
                return _ORDINARY
            groups = linked_groups | self._groups_of(raw)
            if not crosses_within_set:  # it is a tower, or one side of an interaction
                return _PREFERRED if len(groups) == 1 else _ORDINARY
            if len(groups) < 2:
                return _USELESS
            return _ORDINARY if groups in earlier_terms else _PREFERRED

        return [merit(raw) for raw in choices]

    def _second_set_merits(
        self, block: Block, choices: Sequence[Raw], meanings: list[Meaning]
    ) -> list[float]:
        """Rate each choice of raw inputs for a block's second set, which should differ from the first."""
        first_groups = self._groups_of(block.raw) | groups_in(*(meanings[source] for source in block.inputs))
        linked_groups = groups_in(*(meanings[source] for source in block.inputs_b))

        def merit(raw: Raw) -> float:
            groups = linked_groups | self._groups_of(raw)
            return _PREFERRED if groups and groups.isdisjoint(first_groups) else _ORDINARY

        return [merit(raw) for raw in choices]

    def _groups_of(self, raw: Raw) -> frozenset[str]:
        return self.features.columns.groups_of(raw, self.features.groups)


def _category(raw: Raw) -> int:
    if not raw:
        return _NO_RAW_INPUT
    return _WHOLE_KINDS if raw[0] in KINDS else _FEATURE_GROUPS
