"""Read searches, models and baselines from disk, as the runs of a comparison."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import BaselinesSettings, FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.baselines import BaselineScores
from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.runs.directory import UPDATE_FILE, read_config, read_manifest
from autoctr_cli.search.journal import architecture_trials, read_records
from autoctr_cli.search.stored import Provenance
from autoctr_cli.store.cache import same_rows
from autoctr_cli.studies.held_out import HeldOut
from autoctr_cli.studies.variants import Variant, baseline_variant, data_name, model_variant, search_variant

COMPARABLE: dict[str, Any] = {
    "search": SearchSettings,
    "final-fit": FinalFitSettings,
    "fit": FitSettings,
    "baselines": BaselinesSettings,
}


@dataclass(frozen=True)
class ComparedRun:
    """A stored search, model or baseline, with what it achieved."""

    folder: Path
    command: str
    fingerprint: str
    valid: HeldOut
    test: HeldOut
    config: dict[str, Any]  # with the defaults of keys that are newer than the run
    variant: Variant = field(default_factory=dict)
    search_seconds: float | None = None
    measures: dict[str, float] = field(default_factory=dict)  # none if it has no result yet
    losses: tuple[float, ...] = ()  # of each architecture trial of a search; infinite if it failed

    @property
    def is_updated(self) -> bool:
        """Whether `update` wrote this model. Its stored scores are then those of the original fit."""
        return (self.folder / UPDATE_FILE).exists()

    @classmethod
    def read(cls, folder: Path) -> "ComparedRun":
        """Read a run of one of the `COMPARABLE` commands, finished or not."""
        manifest = read_manifest(folder, *COMPARABLE)
        command = manifest["command"]
        data = manifest["data"]
        config = plain(parse(COMPARABLE[command], read_config(folder, *COMPARABLE), str(folder)))
        valid, test = (HeldOut.of(data, config["dataset"], split) for split in ("valid", "test"))
        run = cls(folder, command, data["fingerprint"], valid, test, config)
        if command == "baselines":
            return run
        return _as_search(run) if command == "search" else _as_model(run, manifest)


def stored_baselines(runs: Sequence[ComparedRun], tables: Mapping[Path, str]) -> list[ComparedRun]:
    """Return the baselines in the runs' folders. One that several hold counts for the run that trained it."""
    baselines: dict[tuple[str, str, float, float], ComparedRun] = {}
    for run in sorted(runs, key=lambda run: run.command != "baselines"):
        budget = run.config["budget"] if run.command == "baselines" else {}
        for name, scores in BaselineScores.read(run.folder).baselines.items():
            macs = {} if scores.macs is None else {"macs": scores.macs}
            variant = baseline_variant(name, budget)
            measures = _test_scores(scores.test) | macs
            baseline = replace(run, variant=variant, search_seconds=None, measures=measures)
            baselines.setdefault(
                (tables[run.folder], name, scores.valid.logloss, scores.test.logloss), baseline
            )
    return list(baselines.values())


def _as_search(run: ComparedRun) -> ComparedRun:
    """Return the run with the losses of its architectures, if any has succeeded."""
    records = read_records(run.folder)
    outcomes = [record.outcome for record in architecture_trials(records)]
    if not any(outcome.status == "ok" for outcome in outcomes):
        return run
    losses = tuple(
        math.inf if outcome.valid_logloss is None else outcome.valid_logloss for outcome in outcomes
    )
    variant = search_variant(_as_asked(run.folder, run.config))
    measures = {"trials": len(losses), "best_valid_logloss": min(losses)}
    return replace(run, variant=variant, search_seconds=records[-1].elapsed, measures=measures, losses=losses)


def _as_model(run: ComparedRun, manifest: dict[str, Any]) -> ComparedRun:
    """Return the run with its test scores, and with the settings and the time of any search behind it."""
    metrics = None if run.is_updated else read_metrics(run.folder)
    if not metrics:
        return run
    searched = None  # the search's config
    source = None  # the name of its data, if that was other data
    seconds = None
    if manifest["command"] == "fit":
        searched = run.config
        seconds = max((record.elapsed for record in read_records(run.folder / "search")), default=None)
    elif manifest.get("search"):
        search = parse(Provenance, manifest["search"], str(run.folder))
        origin = Path(manifest["started_in"], Path(run.config["run"]).expanduser())
        searched = _as_asked(origin, plain(search.config))
        seconds = search.seconds
        if not same_rows(search.fingerprint, run.fingerprint):
            source = data_name(searched["dataset"])
    measures = _test_scores(metrics.test) | {"params": metrics.params, "macs": metrics.macs}
    variant = model_variant(run.config, searched, source)
    return replace(run, variant=variant, search_seconds=seconds, measures=measures)


def _as_asked(search: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return a search's config with the budget of any `fit` around it. Its own was just the time left."""
    try:
        asked = read_config(search.parent, "fit")["budget"] if search.name == "search" else {}
    except UserError:  # it is in no fit's folder
        return config
    return config | {"budget": config["budget"] | asked}


def _test_scores(test: Metrics) -> dict[str, float]:
    """Return the scores that a comparison lists. Those of ranking are there if the data has requests."""
    scores = {name: getattr(test, name) for name in ("logloss", "auc", "request_auc", "ndcg", "mrr")}
    return {f"test_{name}": score for name, score in scores.items() if score is not None}
