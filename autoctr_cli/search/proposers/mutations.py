"""The mutations of a network. Each is a function that yields the candidates one change away from a parent.

The search takes the first that is untried and fits, so a mutation yields the likeliest first, or else in
random order.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from autoctr_cli.config.recipe import GRID
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.families.history import history_in
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.selection import Selection
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import DENSE, SPARSE
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.semantics import interacts
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.problem import SearchProblem, bare_blocks, with_blocks
from autoctr_cli.search.proposers.widening import FURTHER_HALF_LIVES

T = TypeVar("T")

_RECIPE_MUTANTS = 24  # that are drawn, of which some were tried already or take too long
_BLOCK_MUTANTS = 48  # likewise, and many are unsound
_PIECES = (0, 16, 32)  # of the piecewise-linear encoding
_RELATIVE_NUMBERS = (8, 16, 32)
_TOWER_UNITS = (0, 16, 32, 64)
_EXPERTS = ((2, 64), (4, 32), (4, 64), (8, 16))  # their number, and the units of each


@dataclass(frozen=True)
class Parent:
    """A network to mutate, with what a mutation may draw on."""

    candidate: Candidate
    problem: SearchProblem
    selections: Sequence[Selection]
    rng: np.random.Generator

    @property
    def features(self) -> FeatureSet:
        """The network's derived features."""
        return self.candidate.architecture.features

    @property
    def selected(self) -> list[BaseFeature]:
        """All the features that were selected so far, those of the latest round first."""
        return [feature for selection in reversed(self.selections) for feature in selection.features]

    def with_architecture(self, **changes: Any) -> Candidate:
        """Return the network with other values for some fields of its `Architecture`."""
        return self.candidate._replace(architecture=replace(self.candidate.architecture, **changes))

    def with_choices(self, **changes: Any) -> Candidate:
        """Return the network with other values for some fields of its `FeatureSet`."""
        return self.with_architecture(features=replace(self.features, **changes))

    def shuffled(self, values: Sequence[T]) -> list[T]:
        """Return the values in random order."""
        return [values[position] for position in self.rng.permutation(len(values))]


Mutation = Callable[[Parent], Iterator[Candidate]]


def change_keys(parent: Parent) -> Iterator[Candidate]:
    """Add one selected feature. If the network has them all, take away one of those or a counted key."""
    more = [with_features(parent.candidate, [feature]) for feature in parent.selected]
    more = [candidate for candidate in more if candidate != parent.candidate]
    yield from more
    if more:
        return
    features = parent.features
    for feature in reversed(features.added):
        yield parent.with_choices(added=_toggled(features.added, feature))
    for key in reversed(features.counts):
        yield parent.with_choices(counts=_toggled(features.counts, key))
    allowed = parent.problem.features
    if len(features.keys) > 1 and allowed.allows("rates") and not allowed.has_stated_keys:
        for key in parent.shuffled(features.keys):
            yield parent.with_choices(keys=_toggled(features.keys, key))


def change_crosses(parent: Parent) -> Iterator[Candidate]:
    """Add or take away an embedding of two categories that a selected feature has as its key."""
    encoder = parent.problem.data.store.encoder
    stated = {frozenset((cross.first, cross.second)) for cross in encoder.derived.crosses}
    for feature in parent.selected:
        key = feature.reads().key
        if len(key) == 2 and frozenset(key) not in stated and None not in map(encoder.category, key):
            yield parent.with_choices(crosses=_toggled(parent.features.crosses, (key[0], key[1])))


def change_half_lives(parent: Parent) -> Iterator[Candidate]:
    """Add or take away one of the half-lives with which the memory's counts decay."""
    shares = parent.problem.first_features.half_lives
    if shares and parent.problem.widenings:
        shares += FURTHER_HALF_LIVES
    for share in parent.shuffled(shares):
        half_lives = _toggled(parent.features.half_lives, share)
        if half_lives:
            yield parent.with_choices(half_lives=tuple(sorted(half_lives)))


def change_history(parent: Parent) -> Iterator[Candidate]:
    """Read the histories whole, halved or not at all, or pool them and any sequences in the other way."""
    derived = parent.problem.data.store.encoder.derived
    history = history_in(derived.memory)
    lengths = (None, history.length // 2, 0) if history else ()
    mutants = [parent.with_choices(history=length) for length in lengths]
    if derived.sequences or (history and parent.features.history != 0):
        pooling = "mean" if parent.features.pooling == "attention" else "attention"
        mutants.append(parent.with_choices(pooling=pooling))
    yield from parent.shuffled(mutants)


def change_dropped_columns(parent: Parent) -> Iterator[Candidate]:
    """Leave out a column that the blend has overfitted, or bring one back."""
    dropped = parent.candidate.architecture.drop
    overfitted = parent.selections[-1].doubted if parent.selections else ()
    for name in (*overfitted, *dropped):
        drop = _toggled(dropped, name)
        if len(drop) < len(parent.problem.data.store.encoder.features):
            yield parent.with_architecture(drop=tuple(sorted(drop)))


def change_embeddings(parent: Parent) -> Iterator[Candidate]:
    """Halve or double the embeddings' width, or change the numbers' piecewise-linear or relative forms."""
    problem = parent.problem
    recipe = parent.candidate.recipe
    mutants = []
    if problem.features.allows("piecewise") and problem.data.store.encoder.numeric:
        mutants += [parent.with_choices(ramps=pieces) for pieces in _PIECES]
    if problem.first_features.relative:
        mutants += [parent.with_choices(relative=count) for count in _RELATIVE_NUMBERS]
    if "width" in problem.recipes.free and problem.budget.refine:
        widths = [width for width in (recipe.width // 2, 2 * recipe.width) if width in GRID["width"]]
        mutants += [parent.candidate._replace(recipe=replace(recipe, width=width)) for width in widths]
    yield from parent.shuffled(mutants)


def change_recipe(parent: Parent) -> Iterator[Candidate]:
    """Move one to three hyperparameters along their grids."""
    for _ in range(_RECIPE_MUTANTS):
        yield parent.candidate._replace(
            recipe=parent.problem.recipes.mutate(parent.candidate.recipe, parent.rng)
        )


def change_block(parent: Parent) -> Iterator[Candidate]:
    """Change one gene of one block, as the paper's mutation does, but never to an unsound network."""
    architecture = parent.candidate.architecture
    space = parent.problem.blocks_under(parent.candidate)
    base_is_unsound = bool(space.base) and not is_sound(space.root, space)  # which no addition could mend
    for blocks in space.neighbours(bare_blocks(space, architecture), _BLOCK_MUTANTS, parent.rng):
        if base_is_unsound or is_sound(blocks, space):
            yield parent.candidate._replace(architecture=with_blocks(architecture, blocks))


def change_sharing(parent: Parent) -> Iterator[Candidate]:
    """Change the towers of a multi-label network, its experts, or one block that one label's head reads."""
    architecture = parent.candidate.architecture
    sharing = architecture.sharing
    choices = [replace(sharing, tower=units) for units in _TOWER_UNITS]
    choices += [replace(sharing, reads=(), experts=count, units=units) for count, units in _EXPERTS]
    if not sharing.experts:
        choices += _other_heads(architecture, len(parent.problem.labels))
    elif architecture.blocks:
        choices.append(Sharing(tower=sharing.tower))
    for choice in parent.shuffled(choices):
        yield parent.with_architecture(sharing=choice)


def with_features(candidate: Candidate, selected: Sequence[BaseFeature]) -> Candidate:
    """Return the candidate with some features that the selector found, of whatever family."""
    features = candidate.architecture.features.with_features(selected)
    return candidate._replace(architecture=replace(candidate.architecture, features=features))


def is_sound(architecture: Architecture, space: Space) -> bool:
    """Tell whether a network is free of the wirings that only waste a trial.

    A *product* here is an interaction block with one input set, such as `dp` or `fm`. A *layer* is any block
    that is no interaction.
    """
    blocks = architecture.blocks
    types = space.types
    products = [block for block in blocks if interacts(block, types) and not types[block.type].two_sets]
    layers = [block for block in blocks if not interacts(block, types)]
    has_embeddings = SPARSE in space.kinds
    # A block across the request must build on another, or the row-wise network would be linear.
    if any(block.type in types and types[block.type].looks_across and not block.links for block in blocks):
        return False
    repeats_a_product = len(set(products)) < len(products)
    multiplies_products = any(blocks[link] in products for product in products for link in product.links)
    has_layer_over_one_number = any(
        not layer.raw and all(blocks[link].type == "fm" for link in layer.links) for layer in layers
    )
    multiplies_only_numbers = has_embeddings and any(
        product.raw == (DENSE,) and not product.links for product in products
    )
    if repeats_a_product or multiplies_products or has_layer_over_one_number or multiplies_only_numbers:
        return False
    if not any(block_type.function == "transform" for block_type in types.values()):
        return True
    return any(layer.links or set(layer.raw) - {DENSE} or not has_embeddings for layer in layers)


def _other_heads(architecture: Architecture, labels: int) -> Iterator[Sharing]:
    """Yield the sharings in which one label's head reads one block more or fewer."""
    sharing = architecture.sharing
    head_blocks = architecture.head_blocks()
    reads = [tuple(positions) for positions in sharing.blocks_read(head_blocks, labels)]
    for label, block in itertools.product(range(labels), range(len(architecture.blocks))):
        changed = tuple(sorted(_toggled(reads[label], block)))
        if changed:
            other = replace(sharing, reads=(*reads[:label], changed, *reads[label + 1 :]))
            if other.blocks_read(head_blocks, labels)[label] == list(changed):
                yield other


def _toggled(values: tuple[T, ...], value: T) -> tuple[T, ...]:
    """Return the values without `value` if they have it, and otherwise with it."""
    if value in values:
        return tuple(other for other in values if other != value)
    return (*values, value)
