"""Print the closing summary of `fit` and `final-fit`: about 20 lines at 100 columns, or 30 with requests.

The details are in the model's report. Every warning that a result may be wrong is printed here too,
however long that makes the summary.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console

from autoctr_cli.cli.display import print_table, show
from autoctr_cli.cli.terminal import say
from autoctr_cli.evaluation.diagnostics import Diagnostics
from autoctr_cli.evaluation.findings import Findings
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.features.families.exposure import exposures_in
from autoctr_cli.features.families.rates import rates_in
from autoctr_cli.features.schema import key_name
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.model.model import Model
from autoctr_cli.report.caveats import SYNTHETIC, by_reason, downsampling_caveat, split_sentence
from autoctr_cli.report.feature_tables import rejection_sentence, summary_table, trial_sentence
from autoctr_cli.report.joint_tables import member_kind
from autoctr_cli.report.label_tables import followed_label, ranking_verdicts_table, verdicts_table
from autoctr_cli.report.memory_tables import lag_text
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import (
    outcome_text,
    ranking_remarks,
    ranking_verdict_lines,
)
from autoctr_cli.report.run_tables import scores_on_test_rows, scores_table
from autoctr_cli.report.segment_tables import newcomer_sentences
from autoctr_cli.report.wording import counted, difference_text
from autoctr_cli.search.journal import read_records
from autoctr_cli.workflows.delivery import FitResult

_SHOWN_BASELINES = 3  # the best ones on the validation rows
_SHOWN_FEATURES = 3  # of those that the search found and the model uses, by their estimated gain
_SHOWN_SCORES = ("model", "test logloss", "test AUC", "test GAUC", "test calibration", "MACs")
_LIST_WIDTH = 70  # in characters; a longer list of names is cut so that it fits on one line


@show.register
def _show_fit(result: FitResult, out: Console) -> None:
    _print_verdict(out, result)
    print_table(out, _scores(result), compact=True)
    if ranking := ranking_verdicts_table(result.metrics):
        print_table(out, ranking, compact=True)
    for line in _score_notes(result):
        say(out, line)
    for warning in _warnings(result):
        say(out, warning, "yellow")
    for line in (*_conditions(result), *_left_out(result), _origin(result)):
        say(out, line)
    _print_features(out, result)
    say(out, _serving_cost(result.metrics))
    folder = shlex.quote(str(result.folder))
    report = result.page or f"not written; try `autoctr report run={folder}`"
    say(out, f"Model: {result.folder}   Report: {report}")
    say(out, f"Next: autoctr export model={folder} format=bundle")


def _print_verdict(out: Console, result: FitResult) -> None:
    """Print whether the model beat the best baseline, in one line for all the labels."""
    verdict = result.metrics.verdict
    if not verdict:
        reason = "only the base rate" if result.baselines else "no baseline"
        say(out, f"No verdict: {reason} was trained to compare the model with.", "bold")
    elif result.metrics.labels:
        verdicts = [label.verdict for label in result.metrics.labels.values() if label.verdict]
        tally = _tally(verdict.result for verdict in verdicts)
        say(out, f"Verdict: {tally}, against each label's best baseline on the validation rows.", "bold")
        tally = _tally(verdict.ranking.result for verdict in verdicts if verdict.ranking)
        if tally:
            say(out, f"Ranking: {tally}, against each label's best ranker on the validation rows.", "bold")
    else:
        outcome = outcome_text(verdict.result, verdict.baseline)
        say(out, f"Verdict: {outcome}, the best baseline on the validation rows.", "bold")
        say(out, f"Test logloss, model minus baseline: {difference_text(verdict.difference)}.")
        if verdict.ranking:
            outcome, differences = ranking_verdict_lines(verdict.ranking)
            say(out, outcome, "bold")
            say(out, differences)
        for remark in ranking_remarks(verdict.ranking, verdict.disagreement):
            say(out, remark)


def _tally(results: Iterable[str]) -> str:
    return ", ".join(f"{count} {result}" for result, count in Counter(results).items())


def _scores(result: FitResult) -> Table:
    """Return the main test scores: a row for each label, or else for the model and its best baselines.

    With requests, every baseline is shown, since the best in logloss need not be the best in ranking.
    """
    if result.metrics.labels:
        return verdicts_table(result.metrics)
    trained = result.baselines.trained if result.baselines else {}
    baselines = {name: baseline.scores for name, baseline in trained.items()}
    if result.metrics.test.ranked_requests:
        return scores_on_test_rows(baselines, result.metrics.scores)
    full = scores_table(baselines, result.metrics.scores)
    shown = [position for position, heading in enumerate(full.columns) if heading in _SHOWN_SCORES]
    headings = [full.columns[position] for position in shown]
    if len(baselines) > _SHOWN_BASELINES:
        headings[0] = f"model, and best {_SHOWN_BASELINES} of {len(baselines)} baselines"
    rows = [[row[position] for position in shown] for row in full.rows[: 1 + _SHOWN_BASELINES]]
    return Table(headings, rows)


def _score_notes(result: FitResult) -> list[str]:
    """Return how new items and users fared, and which scores leave the position out."""
    diagnostics = Diagnostics.load(result.folder)
    newcomers = newcomer_sentences(diagnostics.breakdowns if diagnostics else ())
    prefix = f"{result.model.encoder.label_names[0]}: " if result.metrics.labels else ""
    notes = [prefix + sentence for sentence in newcomers]
    if result.model.encoder.position:
        scores = "AUC and the ranking metrics leave" if result.metrics.test.ranked_requests else "AUC leaves"
        notes.append(f"{scores} out the effect of the position, as `rank` does.")
    return notes


def _warnings(result: FitResult) -> list[str]:
    """Return the reasons to doubt the verdict or the scores."""
    metrics = result.metrics
    warnings = []
    if metrics.labels:
        warnings += _label_warnings(result)
    elif metrics.verdict and metrics.verdict.cause:
        warnings.append(metrics.verdict.cause)
    return [*warnings, *metrics.leak_sentences, *metrics.warnings]


def _label_warnings(result: FitResult) -> list[str]:
    """Return the remarks on the labels' verdicts, each said once, and which labels contradict `follows`."""
    labels = result.metrics.labels
    names_by_remark = defaultdict(list)
    for name, label in labels.items():
        verdict = label.verdict
        if verdict:
            remarks = (verdict.cause, *ranking_remarks(verdict.ranking, verdict.disagreement))
            for remark in filter(None, remarks):
                names_by_remark[remark].append(name)
    warnings = [f"{', '.join(names)}: {remark}" for remark, names in names_by_remark.items()]
    for position, (name, label) in enumerate(labels.items()):
        if label.contradictions:
            rows = counted(label.contradictions, "row")
            earlier = followed_label(result.model.encoder, position)
            warnings.append(f"{name} is positive without {earlier} in {rows}, against dataset.follows.")
    return warnings


def _conditions(result: FitResult) -> list[str]:
    """Return how the scores were measured, and what must hold for them to carry over to serving."""
    lines = [SYNTHETIC if result.dataset.generate else split_sentence(result.dataset)]
    if result.metrics.negative_rate < 1:
        lines.append(downsampling_caveat(result.metrics.negative_rate))
    memory = result.model.encoder.derived.memory
    if memory and memory.lag and memory.has_state:
        lines.append(
            f"The scores hold only if serving feeds each outcome back within {lag_text(memory.lag)}."
        )
        if memory.impression_lag:
            lines.append(f"It must also feed each impression back within {lag_text(memory.impression_lag)}.")
    return lines


def _left_out(result: FitResult) -> list[str]:
    """Return the baselines and columns that were left out. Suspected leaks are among the warnings."""
    lines = []
    untrained = result.baselines.left_out if result.baselines else {}
    for reason, names in by_reason(untrained).items():
        lines.append(f"Baselines not trained: {', '.join(names)} ({reason}).")
    diagnostics = Diagnostics.load(result.folder)
    dropped = [*result.dataset.drop, *(diagnostics.notices.dropped if diagnostics else ())]
    ignored = [name for name in dict.fromkeys(dropped) if name not in result.metrics.suspected]
    if ignored:
        lines.append(f"Ignored columns: {_short_list(ignored)}")
    if result.metrics.left_out:
        lines.append(f"Columns that no member uses: {_short_list(result.metrics.left_out)}")
    return lines


def _origin(result: FitResult) -> str:
    """Return what the model is made of, and how many trials that took."""
    trials = len(read_records(result.folder / "search"))
    lead = f"Found in {counted(trials, 'trial')}" if trials else "Trained"
    return f"{lead}: {_composition(result.model)}"


def _print_features(out: Console, result: FitResult) -> None:
    """Print the best features that the search found, the model's other ones, and what gave nothing."""
    diagnostics = Diagnostics.load(result.folder)
    findings = diagnostics.features if diagnostics and diagnostics.features else Findings()
    shown = [feature for feature in findings.found if feature.weight][:_SHOWN_FEATURES]
    if shown:
        print_table(out, summary_table(shown), compact=True)
    lines = [trial_sentence(findings, shown)]
    others = _added_features(result.model, except_for={feature.name for feature in shown})
    if others:
        lines.append(f"{'Other' if shown else 'Added'} features: {_short_list(others)}")
    lines.append(rejection_sentence(findings))
    for line in filter(None, lines):
        say(out, line)


def _added_features(model: Model, except_for: Collection[str]) -> list[str]:
    """Return the names of the features that were added to the log's own columns."""
    derived = (member for member in model.members if isinstance(member, DerivedMember))
    design = model.encoder.derived.memory
    names = (name for member in derived for name in member.derivation.features.within(design).new_features())
    exposures = (feature.describe() for feature in exposures_in(design))
    features = [name for name in dict.fromkeys([*names, *exposures]) if name not in except_for]
    rates = [rates for rates in rates_in(model.encoder.derived.memory) if rates.describe() not in except_for]
    if rates:
        first, *others = dict.fromkeys(key_name(feature.key) for feature in rates)
        features += [f"past clicks by {first}", *(f"by {name}" for name in others)]
    return features


def _composition(model: Model) -> str:
    """Return a single network's architecture, or else the number and weight of each kind of member."""
    if len(model.members) == 1:
        return f"one network, {model.architecture_of(model.networks[0]).describe()}"
    weights = defaultdict(list)
    for member, weight in zip(model.members, model.weights, strict=True):
        weights[member_kind(member)].append(weight)
    kinds = [f"{counted(len(shares), kind)} ({sum(shares):.0%})" for kind, shares in weights.items()]
    return f"an ensemble of {', '.join(kinds)}"


def _serving_cost(metrics: ModelMetrics) -> str:
    cost = f"Serving cost: {metrics.params:,} parameters, {metrics.macs:,} multiply-adds (MACs) per row"
    if metrics.latency_ms:
        cost += f", {metrics.latency_ms:.2f} ms on one thread"
    return cost


def _short_list(names: Sequence[str]) -> str:
    """Join as many names as fit in `_LIST_WIDTH` characters, at least one, and count the others."""
    shown = 1
    while shown < len(names) and len(", ".join(names[: shown + 1])) <= _LIST_WIDTH:
        shown += 1
    text = ", ".join(names[:shown])
    return text if shown == len(names) else f"{text} and {len(names) - shown} more"
