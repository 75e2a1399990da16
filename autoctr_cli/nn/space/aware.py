"""Feature-aware genes: raw inputs are drawn by how well their feature groups suit the block's function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block, Blocks
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.feature_choices import FeatureChoices, Raw
from autoctr_cli.nn.space.genes import Genes, Genome, pick
from autoctr_cli.nn.space.semantics import groups_in, interacts, propagate

_PREFERRED = 3.0
_LINKS = 1.0  # expected per input set, where there are blocks enough
_DROP_CHANCE = 0.2


@dataclass(frozen=True)
class AwareGenes(Genes):
    """A sampler and mutator that weighs raw inputs by their merit, and may also drop columns."""

    features: FeatureChoices

    def draw(self, slots: int, rng: Generator) -> Genome:
        """All sizes are equally likely. With many types, hardly a slot would stay empty by itself."""
        blocks: list[Block] = []
        for _ in range(slots if self.full else int(rng.integers(1, slots + 1))):
            blocks.append(self.new_block(pick(list(self.types), rng), blocks, rng))
        drops = self.features.drops
        return Genome(blocks, pick(drops, rng) if drops and rng.random() < _DROP_CHANCE else ())

    def chances(self, choices: Sequence[Raw], merits: Sequence[float]) -> np.ndarray:
        """No input, whole kinds and feature groups get equal shares, each divided by merit."""
        kinds = np.array([0 if not raw else 1 if raw[0] in KINDS else 2 for raw in choices])
        weights = np.array(merits) + 1e-9
        totals, best = np.bincount(kinds, weights), np.zeros(3)
        np.maximum.at(best, kinds, np.minimum(weights, 1))
        shares = weights / totals[kinds] * best[kinds]
        return shares / shares.sum()

    def _round(self, parent: Architecture, rng: Generator) -> Iterator[Genome]:
        genomes = list(super()._round(parent, rng))
        if drops := self.features.drops:
            dropped = set(parent.drop)
            undone = [step for step in drops if dropped >= set(step)]
            step = set(pick(undone if undone and rng.random() < 0.3 else drops, rng))
            drop = tuple(dropped - step if dropped >= step else dropped | step)
            genomes.insert(int(rng.integers(len(genomes) + 1)), Genome(parent.blocks[len(self.base) :], drop))
        return iter(genomes)

    def _links(self, before: Blocks, rng: Generator) -> tuple[int, ...]:
        count = len(self.base) + len(before)
        return tuple(np.flatnonzero(rng.random(count) < min(0.5, _LINKS / max(count, 1))).tolist())

    def _raw(self, block: Block, before: Blocks, gene: str, choices: Sequence[Raw], rng: Generator) -> Raw:
        columns, groups = self.features.columns, self.features.groups
        meanings = propagate([*self.base, *before], self.types, columns, groups)
        crossed = {term for meaning in meanings for term in meaning}
        links = block.inputs if gene == "raw" else block.inputs_b
        linked = groups_in(*(meanings[source] for source in links))
        first = columns.groups_of(block.raw, groups) | groups_in(*(meanings[i] for i in block.inputs))

        def merit(raw: Raw) -> float:
            read = linked | columns.groups_of(raw, groups)
            if gene == "raw_b":  # the other side of an interaction
                return _PREFERRED if read and not read & first else 1.0
            if not raw and not links:
                return 0.0
            if not groups:
                return 1.0
            if not interacts(block, self.types) or self.types[block.type].two_sets:
                return _PREFERRED if len(read) == 1 else 1.0  # a tower, or one side of an interaction
            return 0.0 if len(read) < 2 else 1.0 if read in crossed else _PREFERRED

        return choices[rng.choice(len(choices), p=self.chances(choices, [merit(raw) for raw in choices]))]
