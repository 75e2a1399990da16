"""What a joint search found and gained, and a model's members, for the terminal and the page alike."""

from collections.abc import Sequence

from autoctr_cli.core.metrics import Difference
from autoctr_cli.features.memory.design import key_name
from autoctr_cli.learners.base import Member
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.model.model import Model
from autoctr_cli.report.page import Table
from autoctr_cli.search.joint.payoffs import gains
from autoctr_cli.search.joint.screening import Screen
from autoctr_cli.search.joint_journal import JointRecord

_MOVES = {
    "portfolio": "the portfolio",
    "screened": "a screen's keys",
    "seed": "a fresh seed",
    "promote": "on to all the rows",
    "key": "a counted key",
    "cross": "a cross",
    "half_life": "a half-life",
    "history": "a history or its pooling",
    "drop": "a dropped column",
    "embedding": "a width or ramps",
    "block": "a block",
    "sharing": "what the labels share",
    "recipe": "a recipe value",
    "trees": "other trees",
    "linear": "another linear model",
}


def moves_table(records: Sequence[JointRecord]) -> Table:
    """The gains add up to the distance from the first member to the last blend."""
    rows, blend = [], records[-1].blend
    for move in dict.fromkeys(record.trial.move for record in records):
        own = [pair for pair in zip(records, gains(records), strict=True) if pair[0].trial.move == move]
        seconds, gain = sum(r.outcome.seconds for r, _ in own), sum(gain for _, gain in own)
        weight = sum(blend.get(record.trial.name, 0.0) for record, _ in own)
        rows.append((_MOVES.get(move, move), str(len(own)), f"{seconds:.0f}", f"{gain:.5f}", f"{weight:.2f}"))
    return Table(("move", "trials", "seconds", "logloss gained", "weight in the blend"), rows)


def blend_summary(records: Sequence[JointRecord], folded: bool) -> str:
    whole = (record for record in records if record.trial.label is None)
    first, *_ = losses = [record.held_out_logloss for record in whole if record.held_out_logloss]
    rows = "the validation rows" + " and four folds of the training rows" * folded
    rows += ", and as the labels' geometric mean" * any(record.trial.label is not None for record in records)
    return (
        f"On {rows}, the first member has a logloss of {first:.5f}, the best {min(losses):.5f}, "
        f"and the blend of {len(records[-1].blend)} has {records[-1].blend_logloss:.5f}."
    )


def screen_sentences(screens: Sequence[Screen]) -> list[str]:
    return [
        f"After trial {each.after}, {each.tested} keys were screened: "
        + (
            "; ".join(f"{key_name(f.key)} ({f.gain:.5f})" for f in each.found)
            or "none explained more than chance"
        )
        + "."
        for each in screens
    ]


def members_table(model: Model) -> Table:
    pairs = zip(model.members, model.label_weights, strict=True)
    rows = [
        (*_described(each, model), *(f"{x:.2f}" for x in own), f"{each.cost.macs:,}") for each, own in pairs
    ]
    weights = [f"weight in {label.name}" for label in model.encoder.several] or ["weight"]
    return Table(("member", "design", *weights, "MACs"), rows)


def weights_sentence(model: Model, label: int = 0) -> str:
    pairs = sorted(zip(model.members, model.label_weights[:, label], strict=True), key=lambda pair: -pair[1])
    pairs = [pair for pair in pairs if pair[1] or not model.encoder.several]
    return "Weights: " + ", ".join(f"{_described(each, model)[0]} {weight:.2f}" for each, weight in pairs)


def own_features(model: Model) -> dict[str, str]:
    """Each choice of features that some member made, with the weight of those that did."""
    weights: dict[str, float] = {}
    for member, weight in zip(model.members, model.weights, strict=True):
        for part in member.derivation.features.parts() if isinstance(member, DerivedMember) else ():
            weights[part] = weights.get(part, 0.0) + weight
    return {part: f"{weight:.2f}" for part, weight in weights.items()}


def over_trees_sentence(gap: Difference) -> str:
    size = f"{gap.mean:+.5f} (95% interval {gap.low:+.5f} to {gap.high:+.5f})"
    how = "add to" if gap.high < 0 else "take from" if gap.low > 0 else "add no more than chance could to"
    return f"The networks {how} the model's other members: with them, test logloss differs by {size}."


def _described(member: Member, model: Model) -> tuple[str, str]:
    if isinstance(core := member.core, NetworkMember):
        return f"network {model.networks.index(core)}", core.candidate.architecture.describe()
    features = member.derivation.features.describe() if isinstance(member, DerivedMember) else ""
    own = f" with {features}" * bool(features)
    if isinstance(core, TreeMember):
        return "trees", f"{core.booster.num_trees()} by LightGBM{own}"
    return "linear", f"logistic regression{own}"
