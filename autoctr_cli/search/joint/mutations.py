"""The candidates that are one change away from a network, for each kind of move."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from autoctr_cli.config.recipe import GRID
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.families.history import history_in
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.selection import Selection
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import SPARSE
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.semantics import interacts
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.joint.problem import JointProblem

T = TypeVar("T")
FURTHER_HALF_LIVES = (0.0002, 0.0125)  # as shares of the time that the training rows span
_MUTANTS = 24
_RAMPS = (0, 16, 32)
_TOWERS, _EXPERTS = (0, 16, 32, 64), ((2, 64), (4, 32), (4, 64), (8, 16))


@dataclass(frozen=True)
class Mutator:
    """Each method is named for its move. What the screens found comes first."""

    problem: JointProblem
    screens: Sequence[Selection]
    parent: Candidate
    rng: np.random.Generator

    def mutants(self, move: str) -> list[Candidate]:
        return list(dict.fromkeys(getattr(self, f"_{move}")()))

    def _screened(self) -> Iterator[Candidate]:
        """All that the last screen found, or as much of it as the limits allow."""
        screen = self.screens[-1]
        for count in range(len(screen.found), 0, -1):
            yield self._with_features(screen.features[:count])

    def _key(self) -> Iterator[Candidate]:
        own = self._features
        fewer = [self._with(counts=_toggled(own.counts, key)) for key in own.counts[::-1]]
        if len(own.keys) > 1 and not self.problem.own_keys:
            fewer += [self._with(keys=_toggled(own.keys, key)) for key in self._shuffled(own.keys)]
        more = [self._with_features([feature]) for each in self.screens[::-1] for feature in each.features]
        yield from [each for each in more if each != self.parent] or fewer

    def _cross(self) -> Iterator[Candidate]:
        encoder, own = self.problem.data.store.encoder, self._features.crosses
        given = {frozenset((each.first, each.second)) for each in encoder.derived.crosses}
        for key in (feature.reads().key for each in self.screens[::-1] for feature in each.features):
            if len(key) == 2 and frozenset(key) not in given and None not in map(encoder.category, key):
                yield self._with(crosses=_toggled(own, (key[0], key[1])))

    def _half_life(self) -> Iterator[Candidate]:
        further = FURTHER_HALF_LIVES if self.problem.widenings and self.problem.first_features else ()
        for share in self._shuffled([*self.problem.first_features.half_lives, *further]):
            if shares := _toggled(self._features.half_lives, share):
                yield self._with(half_lives=tuple(sorted(shares)))

    def _history(self) -> Iterator[Candidate]:
        derived, own = self.problem.data.store.encoder.derived, self._features
        histories = history_in(derived.memory)
        found = (
            [self._with(history=length) for length in (None, histories.length // 2, 0)] if histories else []
        )
        if derived.sequences or (histories and own.history != 0):
            found.append(self._with(pooling="mean" if own.pooling == "attention" else "attention"))
        yield from self._shuffled(found)

    def _drop(self) -> Iterator[Candidate]:
        architecture, columns = self.parent.architecture, self.problem.data.store.encoder.features
        for name in (*(self.screens[-1].doubted if self.screens else ()), *architecture.drop):
            if len(drop := _toggled(architecture.drop, name)) < len(columns):
                yield self.parent._replace(architecture=replace(architecture, drop=tuple(sorted(drop))))

    def _embedding(self) -> Iterator[Candidate]:
        problem, recipe = self.problem, self.parent.recipe
        ramps = _RAMPS if problem.derives and problem.data.store.encoder.numeric else ()
        found = [self._with(ramps=count) for count in ramps]
        if "width" in problem.recipes.free and problem.budget.refine:
            widths = (each for each in (recipe.width // 2, 2 * recipe.width) if each in GRID["width"])
            found += [self.parent._replace(recipe=replace(recipe, width=each)) for each in widths]
        yield from self._shuffled(found)

    def _recipe(self) -> Iterator[Candidate]:
        recipes = self.problem.recipes
        for _ in range(_MUTANTS if recipes.free and self.problem.budget.refine else 0):
            yield self.parent._replace(recipe=recipes.mutate(self.parent.recipe, self.rng))

    def _block(self) -> Iterator[Candidate]:
        architecture, space = self.parent.architecture, space_of(self.problem, self.parent)
        sharing = architecture.sharing.relinked({})
        for each in space.neighbours(bare(space, architecture), 2 * _MUTANTS, self.rng):
            if is_sound(each, space):
                yield self.parent._replace(
                    architecture=replace(architecture, blocks=each.blocks, sharing=sharing)
                )

    def _sharing(self) -> Iterator[Candidate]:
        architecture, labels = self.parent.architecture, len(self.problem.labels)
        own, blocks = architecture.sharing, range(len(architecture.blocks))
        found = [replace(own, tower=units) for units in _TOWERS]
        found += [replace(own, reads=(), experts=count, units=units) for count, units in _EXPERTS]
        if own.experts:
            found += [Sharing(tower=own.tower)] * bool(blocks)
        else:
            reads = list(map(tuple, own.blocks_read(architecture.to_head(), labels)))
            for label, block in itertools.product(range(labels), blocks):
                if changed := tuple(sorted(_toggled(reads[label], block))):
                    asked = replace(own, reads=(*reads[:label], changed, *reads[label + 1 :]))
                    found += [asked] * (
                        asked.blocks_read(architecture.to_head(), labels)[label] == list(changed)
                    )
        for each in self._shuffled(found):
            yield self.parent._replace(architecture=replace(architecture, sharing=each))

    @property
    def _features(self) -> FeatureSet:
        return self.parent.architecture.features

    def _with(self, **changes: Any) -> Candidate:
        features = replace(self._features, **changes)
        return self.parent._replace(architecture=replace(self.parent.architecture, features=features))

    def _with_features(self, selected: Sequence[BaseFeature]) -> Candidate:
        features = self._features.with_features(selected)
        return self.parent._replace(architecture=replace(self.parent.architecture, features=features))

    def _shuffled(self, values: Sequence[T]) -> list[T]:
        return [values[number] for number in self.rng.permutation(len(values))]


def space_of(problem: JointProblem, candidate: Candidate) -> Space:
    """Of the blocks alone, since columns are dropped by a move of their own."""
    columns = problem.data.under(candidate.architecture.features).features(candidate.recipe).columns
    return replace(problem.space, drop_features=False).space(columns)


def bare(space: Space, architecture: Architecture) -> Architecture:
    return space.express(architecture.blocks)


def is_sound(architecture: Architecture, space: Space) -> bool:
    """No product of products or twice, no layer over one number, and some layer over the embeddings."""
    blocks = architecture.blocks
    products = [
        block for block in blocks if interacts(block, space.types) and not space.types[block.type].two_sets
    ]
    layers = [block for block in blocks if not interacts(block, space.types)]
    if len(set(products)) < len(products) or any(
        blocks[n] in products for each in products for n in each.links
    ):
        return False
    if any(not each.raw and all(blocks[n].type == "fm" for n in each.links) for each in layers):
        return False
    if SPARSE in space.kinds and any(each.raw == ("dense",) and not each.links for each in products):
        return False
    can_layer = any(kind.function == "transform" for kind in space.types.values())
    return not can_layer or any(
        each.links or set(each.raw) - {"dense"} or SPARSE not in space.kinds for each in layers
    )


def _toggled(values: tuple[T, ...], value: T) -> tuple[T, ...]:
    return tuple(each for each in values if each != value) if value in values else (*values, value)
