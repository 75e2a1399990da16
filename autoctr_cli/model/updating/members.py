"""A model's members under an encoder that has grown."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from autoctr_cli.core.checked import plain
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.features.derivation import Derivation
from autoctr_cli.features.derived_rows import derived_rows
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import NEW_COUNT
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FEATURES, Member, StoredMember
from autoctr_cli.learners.derived import KNOWN, DerivedMember
from autoctr_cli.learners.fitting.network import as_member
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.training.loop import TrainingSet, train
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.nn.view import FeatureView

_RATE_SHARE, _BATCH_ROWS, _LEAST_STEPS = 0.25, 256, 30


def unchanged(member: Member, before: Encoder, now: Encoder) -> StoredMember:
    """It takes the new values for unknown, and so scores every row as it did."""
    stored, derivation = member.dump(), _derivation(member, before)
    pairs = zip(before.categorical, now.categorical, strict=True)
    sizes = {old.key: len(old.values) for old, new in pairs if len(old.values) < len(new.values)}
    if not sizes:
        return stored
    known = replace(derivation.sizes, values=sizes | derivation.sizes.values)
    return replace(
        stored, settings=stored.settings | {FEATURES: plain(derivation.features), KNOWN: plain(known)}
    )


def with_new_rows(member: Member, before: Encoder, now: Encoder, types: Mapping[str, BlockType]) -> Member:
    """A network whose table has a row for every value. Those that it lacked start as its unknown row."""
    old, earlier = member.core, _derivation(member, before)
    assert isinstance(old, NetworkMember)
    derivation = Derivation.restore(
        now, earlier.features, earlier.tensors(), replace(earlier.sizes, values={})
    )
    candidate = old.candidate._replace(recipe=replace(old.candidate.recipe, rare_below=NEW_COUNT))
    view, state = FeatureView(derivation.encoder, candidate.recipe), old.network.state_dict()
    network = Network(make_plan(candidate.architecture, types, view.features, candidate.recipe))
    fields = zip(
        state["table"].split(old.view.features.field_sizes), network.plan.features.field_sizes, strict=True
    )
    parts = [
        torch.cat([rows, rows[UNKNOWN : UNKNOWN + 1].repeat(size - len(rows), 1)]) for rows, size in fields
    ]
    network.load_state_dict(state | {"table": torch.cat([state["table"][:0], *parts])})
    return as_member(candidate, network, derivation)


def train_further(member: Member, rows: Rows, hardware: Hardware, seed: int) -> None:
    """One brief cycle at a low rate. The penalties are left out, since they would wear away the idle rows."""
    core = member.core
    assert isinstance(core, NetworkMember)
    rows = derived_rows(rows, member.derivation) if isinstance(member, DerivedMember) else rows
    recipe, batch = core.candidate.recipe, int(np.clip(len(rows) // _LEAST_STEPS, 32, _BATCH_ROWS))
    recipe = replace(recipe, lr=_RATE_SHARE * recipe.lr, schedule="one_cycle", epochs=1, batch_size=batch)
    recipe = replace(recipe, embedding_l2=0.0, weight_decay=0.0, validate_within_epochs=False)
    hardware.activate()
    torch.manual_seed(seed)
    # One cycle has no stopping point to choose, so a few of its own rows do for the loop's last check.
    checked = replace(
        rows, subset=(np.arange(len(rows)) if rows.subset is None else rows.subset)[:_BATCH_ROWS]
    )
    state = TrainingState(core.network.to(hardware.device), recipe, hardware, seed)
    train(state, TrainingSet(rows, checked, core.view)).best_network().cpu()


def count_further(member: Member, rows: Rows, shares: np.ndarray) -> None:
    """Add the rows to the states of the member's own features, such as its counts.

    `shares` is [all rows, labels, 2]: how much of each row counts as shown, and how much of its click counts.
    """
    if member.label is not None:
        rows = rows.of_label(member.label, conditional=True)
        shares = shares[:, [member.label]]
    if isinstance(member, DerivedMember) and len(rows):
        shares = shares if rows.subset is None else shares[rows.subset]
        member.derivation.observe(rows, np.column_stack(rows.outcomes()) * shares.reshape(len(rows), -1))


def _derivation(member: Member, encoder: Encoder) -> Derivation:
    return member.derivation if isinstance(member, DerivedMember) else Derivation(encoder, FeatureSet(), {})
