"""Carry one member forward in an update: adapt it to a larger vocabulary, and let it learn from new rows.

An update appends new values to the encoder's vocabularies, so the ids of the known values do not change. A
network gets embeddings for the new values and is trained further. Trees and linear models keep their weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.core.checked import plain
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.features.derivation import Derivation
from autoctr_cli.features.derived_rows import derived_rows
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import NEW_COUNT
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FEATURES, Member, StoredMember
from autoctr_cli.learners.derived import FITTED_SIZES, DerivedMember
from autoctr_cli.learners.fitting.network import as_member
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.training.loop import TrainingSet, train
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.nn.view import FeatureView

_LEARNING_RATE_SHARE = 0.25  # of the fit's rate, so that a few new rows do not undo what the fit has learnt
_MIN_STEPS = 30  # a small update gets smaller batches, to take about this many steps
_MIN_BATCH_ROWS = 32
_MAX_BATCH_ROWS = 256


def with_frozen_vocabulary(member: Member, before: Encoder, now: Encoder) -> StoredMember:
    """Store a member so that it scores every row under the encoder `now` as it did under `before`.

    It records how many values of each column it knows, and treats those that were added since as unknown.
    """
    stored = member.dump()
    derivation = _derivation(member, before)
    fields = zip(before.categorical, now.categorical, strict=True)
    old_sizes = {old.key: len(old.values) for old, new in fields if len(old.values) < len(new.values)}
    if not old_sizes:
        return stored
    # A size that an earlier update has recorded wins, since the member has not learnt any value since then.
    sizes = replace(derivation.sizes, values=old_sizes | derivation.sizes.values)
    settings = stored.settings | {FEATURES: plain(derivation.features), FITTED_SIZES: plain(sizes)}
    return replace(stored, settings=settings)


def with_new_embeddings(
    member: Member, before: Encoder, now: Encoder, types: Mapping[str, BlockType]
) -> Member:
    """Return a copy of a network whose embedding table has a row for every value of the encoder `now`.

    `before` is the encoder that the member was loaded with. A value that had no row, because it is new or was
    too rare, starts with the embedding of an unknown value.
    """
    old = member.core
    assert isinstance(old, NetworkMember)
    old_derivation = _derivation(member, before)
    sizes = replace(old_derivation.sizes, values={})  # it will know all the values
    derivation = Derivation.restore(now, old_derivation.features, old_derivation.tensors(), sizes)
    # The vocabulary lists a new value with the count `NEW_COUNT`, so a higher threshold would hide it.
    candidate = old.candidate._replace(recipe=replace(old.candidate.recipe, rare_below=NEW_COUNT))
    view = FeatureView(derivation.encoder, candidate.recipe)
    network = Network(make_plan(candidate.architecture, types, view.features, candidate.recipe))
    state = old.network.state_dict()
    table = _grown_table(state["table"], old.view.features.field_sizes, network.plan.features.field_sizes)
    network.load_state_dict(state | {"table": table})
    return as_member(candidate, network, derivation)


def train_further(member: Member, rows: Rows, hardware: Hardware, seed: int) -> None:
    """Fine-tune a network in place, for one epoch of a one-cycle schedule at a low learning rate.

    The L2 penalty and weight decay are turned off. They would shrink the embeddings of all the values that
    happen not to occur in these rows.
    """
    core = member.core
    assert isinstance(core, NetworkMember)
    if isinstance(member, DerivedMember):
        rows = derived_rows(rows, member.derivation)
    recipe = replace(
        core.candidate.recipe,
        lr=_LEARNING_RATE_SHARE * core.candidate.recipe.lr,
        schedule="one_cycle",
        epochs=1,
        batch_size=int(np.clip(len(rows) // _MIN_STEPS, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS)),
        embedding_l2=0.0,
        weight_decay=0.0,
        validate_within_epochs=False,
    )
    hardware.activate()
    torch.manual_seed(seed)
    # The training loop always validates at its end. One cycle has no stopping point to choose, so a few of
    # the training rows are enough for that.
    validation_rows = rows.select(slice(_MAX_BATCH_ROWS))
    state = TrainingState(core.network.to(hardware.device), recipe, hardware, seed)
    train(state, TrainingSet(rows, validation_rows, core.view)).best_network().cpu()


def count_further(member: Member, rows: Rows, shares: np.ndarray) -> None:
    """Add the rows, in place, to the states of the member's own features, such as its click counts.

    `shares` is [rows of the whole update, labels, 2]. It has the share of each row's weight that counts as a
    new impression, and the share that counts as a new click.
    """
    if member.label is not None:
        rows = rows.of_label(member.label, conditional=True)
        shares = shares[:, [member.label]]
    if isinstance(member, DerivedMember) and len(rows):
        if rows.subset is not None:
            shares = shares[rows.subset]
        member.derivation.observe(rows, np.column_stack(rows.outcomes()) * shares.reshape(len(rows), -1))


def _grown_table(table: Tensor, old_sizes: Sequence[int], new_sizes: Sequence[int]) -> Tensor:
    """Extend each field's part of an embedding table to its new size, with copies of its unknown row."""
    parts = [table[:0]]  # `torch.cat` needs a tensor even if the network has no fields
    for embeddings, size in zip(table.split(list(old_sizes)), new_sizes, strict=True):
        unknown = embeddings[UNKNOWN : UNKNOWN + 1]
        parts += [embeddings, unknown.repeat(size - len(embeddings), 1)]
    return torch.cat(parts)


def _derivation(member: Member, encoder: Encoder) -> Derivation:
    """Return the member's derivation, or one without features if it reads the encoded rows as they are."""
    return member.derivation if isinstance(member, DerivedMember) else Derivation(encoder, FeatureSet(), {})
