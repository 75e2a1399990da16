"""Tables and sentences about an ensemble: its members, and what each kind of trial added to it."""

from collections.abc import Sequence

from autoctr_cli.core.metrics import Difference
from autoctr_cli.learners.base import Member
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.model.model import Model
from autoctr_cli.report.page import Table
from autoctr_cli.report.wording import counted, difference_text
from autoctr_cli.search.gains import gains
from autoctr_cli.search.trial import Record

_MOVES = {
    "portfolio": "train a predefined starting model",
    "screened": "add features from feature selection",
    "seed": "retrain with a new seed",
    "promote": "retrain on all the training rows",
    "key": "change the click-count features",
    "cross": "change the feature crosses",
    "half_life": "change the time decay of the counts",
    "history": "change the user history's length or pooling",
    "drop": "change which columns are dropped",
    "embedding": "change the embedding size or numeric encoding",
    "block": "change a block of the network",
    "sharing": "change the layers that the labels share",
    "recipe": "change a training hyperparameter",
    "trees": "try another LightGBM model",
    "linear": "try another linear model",
}


def moves_table(records: Sequence[Record]) -> Table:
    """Return a row for each kind of trial, with its cost and what it added to the ensemble.

    The logloss reductions add up to the distance from the first model to the final ensemble.
    """
    final_weights = records[-1].blend
    by_move: dict[str, list[tuple[Record, float]]] = {}
    for record, gain in zip(records, gains(records), strict=True):
        by_move.setdefault(str(record.trial.move), []).append((record, gain))
    rows = []
    for move, trials in by_move.items():
        seconds = sum(record.outcome.seconds for record, _ in trials)
        reduction = sum(gain for _, gain in trials)
        weight = sum(final_weights.get(record.trial.name, 0.0) for record, _ in trials)
        figures = (str(len(trials)), f"{seconds:.0f}", f"{reduction:.5f}", f"{weight:.2f}")
        rows.append((_MOVES.get(move, f"try blocks from the searcher {move}"), *figures))
    return Table(("kind of trial", "trials", "seconds", "logloss reduction", "ensemble weight"), rows)


def ensemble_summary(records: Sequence[Record], folded: bool) -> str:
    """Compare the search's first model, its best single model and its final ensemble.

    `folded` says whether trials were also scored by cross-validation on the training rows.
    """
    for_all_labels = [record for record in records if record.trial.label is None]
    losses = [record.held_out_logloss for record in for_all_labels if record.held_out_logloss]
    measure = "Logloss on the validation rows"
    if folded:
        measure += " and four cross-validation folds"
    if len(for_all_labels) < len(records):
        measure += ", as the geometric mean over the labels"
    final = records[-1]
    return (
        f"{measure}: {losses[0]:.5f} for the first model, {min(losses):.5f} for the best single model, "
        f"and {final.blend_logloss:.5f} for the ensemble of {len(final.blend)}."
    )


def members_table(model: Model) -> Table:
    """Return a row for each ensemble member. One cell has all its weights, however many labels there are."""
    labels = model.encoder.label_names
    rows = []
    for member, weights in zip(model.members, model.label_weights, strict=True):
        if model.encoder.is_multi_label:
            pairs = zip(labels, weights, strict=True)
            weight_text = ", ".join(f"{label} {weight:.2f}" for label, weight in pairs if weight)
        else:
            weight_text = f"{weights[0]:.2f}"
        rows.append(
            (_member_name(member, model), weight_text, f"{member.cost.macs:,}", _design(member, model))
        )
    return Table(("member", "weight", "MACs", "architecture and features"), rows)


def weights_sentence(model: Model, label: int) -> str:
    """Return the members that predict the label at this position, with their weights, largest first."""
    pairs = sorted(zip(model.members, model.label_weights[:, label], strict=True), key=lambda pair: -pair[1])
    weights = [f"{_member_name(member, model)} {weight:.2f}" for member, weight in pairs if weight]
    return f"Ensemble weights: {', '.join(weights)}."


def member_features(model: Model) -> dict[str, str]:
    """Return each feature that some member derives, with the total weight of the members that do."""
    weights: dict[str, float] = {}
    for member, weight in zip(model.members, model.weights, strict=True):
        if isinstance(member, DerivedMember):
            for feature in member.derivation.features.parts():
                weights[feature] = weights.get(feature, 0.0) + weight
    return {feature: f"{weight:.2f}" for feature, weight in weights.items()}


def networks_gain_sentence(difference: Difference) -> str:
    """Say whether the networks help. `difference` is the test logloss with them minus that without."""
    if difference.high < 0:
        effect = "improve the ensemble"
    elif difference.low > 0:
        effect = "make the ensemble worse"
    else:
        effect = "make no significant difference to the ensemble"
    return f"The neural networks {effect}: with them, test logloss differs by {difference_text(difference)}."


def member_kind(member: Member) -> str:
    """Return what a member is: a network, a LightGBM model or a linear model."""
    if isinstance(member.core, NetworkMember):
        return "network"
    return "LightGBM model" if isinstance(member.core, TreeMember) else "linear model"


def _member_name(member: Member, model: Model) -> str:
    """Return the member's kind. A network also gets the number under which it is stored and drawn."""
    if isinstance(member.core, NetworkMember):
        return f"network {model.networks.index(member.core)}"
    return member_kind(member)


def _design(member: Member, model: Model) -> str:
    """Return a network's architecture, or the size of another member, with the features that it derives."""
    core = member.core
    if isinstance(core, NetworkMember):
        return model.architecture_of(core).describe()
    design = "logistic regression"
    if isinstance(core, TreeMember):
        design = counted(core.booster.num_trees(), "tree")
    features = member.derivation.features.describe() if isinstance(member, DerivedMember) else ""
    return f"{design} with {features}" if features else design
