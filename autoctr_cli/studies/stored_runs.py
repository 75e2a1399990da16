"""Searches and models on disk, as the runs that a comparison reads."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.runs.directory import read_config, read_manifest
from autoctr_cli.runs.journal import architecture_trials, read_records
from autoctr_cli.search.stored import Provenance
from autoctr_cli.studies.variants import Variant, data_name, model_variant, search_variant

COMPARABLE: dict[str, Any] = {"search": SearchSettings, "final-fit": FinalFitSettings, "fit": FitSettings}


@dataclass(frozen=True)
class ComparedRun:
    """A stored search or model, with what it achieved."""

    folder: Path
    fingerprint: str
    config: dict[str, Any]  # with the defaults of keys that are newer than the run
    variant: Variant = field(default_factory=dict)
    search_seconds: float | None = None
    measures: dict[str, float] = field(default_factory=dict)  # none if it has no result yet
    losses: tuple[float, ...] = ()  # of each architecture trial of a search; infinite if it failed

    @classmethod
    def read(cls, folder: Path) -> "ComparedRun":
        manifest, config = read_manifest(folder, *COMPARABLE), read_config(folder, *COMPARABLE)
        settings = parse(COMPARABLE[manifest["command"]], config, str(folder))
        run = cls(folder, manifest["data"]["fingerprint"], plain(settings))
        return _as_search(run) if manifest["command"] == "search" else _as_model(run, manifest)


def _as_search(run: ComparedRun) -> ComparedRun:
    records = read_records(run.folder)
    outcomes = [record.outcome for record in architecture_trials(records)]
    if not any(outcome.status == "ok" for outcome in outcomes):
        return run
    losses = tuple(math.inf if o.valid_logloss is None else o.valid_logloss for o in outcomes)
    variant, measures = search_variant(run.config), {"trials": len(losses), "best_valid_logloss": min(losses)}
    return replace(run, variant=variant, search_seconds=records[-1].elapsed, measures=measures, losses=losses)


def _as_model(run: ComparedRun, manifest: dict[str, Any]) -> ComparedRun:
    if not (metrics := read_metrics(run.folder)):
        return run
    searched, source, seconds = None, None, None
    if manifest["command"] == "fit":
        searched = run.config
        seconds = max((record.elapsed for record in read_records(run.folder / "search")), default=None)
    elif manifest.get("search"):
        search = parse(Provenance, manifest["search"], str(run.folder))
        searched, seconds = plain(search.config), search.seconds
        source = None if search.fingerprint == run.fingerprint else data_name(searched["dataset"])
    variant, test = model_variant(run.config, searched, source), metrics.test
    scores = {"test_logloss": test.logloss, "test_auc": test.auc}
    measures = scores | {"params": metrics.params, "macs": metrics.macs}
    return replace(run, variant=variant, search_seconds=seconds, measures=measures)
