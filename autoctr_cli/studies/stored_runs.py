"""Searches and models on disk, as the runs that a comparison reads."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.runs.directory import read_config, read_manifest
from autoctr_cli.runs.journal import architecture_trials, read_records
from autoctr_cli.search.stored import Provenance
from autoctr_cli.studies.comparison import ModelRun, SearchRun
from autoctr_cli.studies.variants import data_name, model_variant, search_variant

COMPARABLE: dict[str, Any] = {"search": SearchSettings, "final-fit": FinalFitSettings, "fit": FitSettings}


@dataclass(frozen=True)
class ComparedRun:
    folder: Path
    manifest: dict[str, Any]
    config: dict[str, Any]  # with the defaults of keys that are newer than the run

    @classmethod
    def read(cls, folder: Path) -> "ComparedRun":
        manifest, config = read_manifest(folder, *COMPARABLE), read_config(folder, *COMPARABLE)
        return cls(folder, manifest, plain(parse(COMPARABLE[manifest["command"]], config, str(folder))))

    @property
    def fingerprint(self) -> str:
        return self.manifest["data"]["fingerprint"]


def as_search(run: ComparedRun, data: str) -> SearchRun | None:
    records = read_records(run.folder)
    outcomes = [record.outcome for record in architecture_trials(records)]
    if not any(outcome.status == "ok" for outcome in outcomes):
        return None
    losses = tuple(math.inf if o.valid_logloss is None else o.valid_logloss for o in outcomes)
    return SearchRun(data, search_variant(run.config), run.config["seed"], records[-1].elapsed, losses)


def as_model(run: ComparedRun, data: str) -> ModelRun | None:
    if not (report := read_metrics(run.folder)):
        return None
    if run.manifest["command"] == "fit":
        variant = model_variant(run.config, run.config)
        seconds = max((record.elapsed for record in read_records(run.folder / "search")), default=None)
    elif run.manifest.get("search"):
        search = parse(Provenance, run.manifest["search"], str(run.folder))
        searched, seconds = plain(search.config), search.seconds
        source = None if search.fingerprint == run.fingerprint else data_name(searched["dataset"])
        variant = model_variant(run.config, searched, source)
    else:
        variant, seconds = model_variant(run.config), None
    scores = report.test.logloss, report.test.auc, report.params, report.macs
    return ModelRun(data, variant, run.config["seed"], seconds, *scores)
