"""`autoctr compare`: searches and models side by side."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import CompareSettings, FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.ensemble.finalists import Provenance
from autoctr_cli.evaluation.model_metrics import read_metrics
from autoctr_cli.report.caveats import data_caveats
from autoctr_cli.report.figures import plot_progress
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import (
    UNFINISHED,
    choose_folder,
    describe,
    find_runs,
    new_run,
    read_config,
    read_manifest,
)
from autoctr_cli.runs.journal import architecture_trials, read_records
from autoctr_cli.studies.comparison import (
    ModelRow,
    ModelRun,
    SearchRow,
    SearchRun,
    model_rows,
    progress,
    search_rows,
)
from autoctr_cli.studies.variants import data_name, data_names, model_variant, search_variant

log = logging.getLogger(__name__)

_SETTINGS: dict[str, Any] = {"search": SearchSettings, "final-fit": FinalFitSettings, "fit": FitSettings}


@dataclass(frozen=True)
class CompareResult:
    folder: Path
    searches: list[SearchRow]
    models: list[ModelRow]


@dataclass(frozen=True)
class _Stored:
    folder: Path
    manifest: dict[str, Any]
    config: dict[str, Any]  # with the defaults of keys that are newer than the run

    @classmethod
    def read(cls, folder: Path) -> "_Stored":
        manifest, config = read_manifest(folder, *_SETTINGS), read_config(folder, *_SETTINGS)
        return cls(folder, manifest, plain(parse(_SETTINGS[manifest["command"]], config, str(folder))))

    @property
    def fingerprint(self) -> str:
        return self.manifest["data"]["fingerprint"]


def compare(settings: CompareSettings, watch: Watcher = unwatched) -> CompareResult:
    folder = choose_folder(settings.out, "compare")
    stored = [_Stored.read(run) for run in find_runs(settings.runs, *_SETTINGS)]
    names = data_names({run.fingerprint: run.config["dataset"] for run in stored})
    searches, models, warnings = [], [], []
    for run in stored:
        read = _search if run.manifest["command"] == "search" else _model
        match read(run, names[run.fingerprint]):
            case SearchRun() as search:
                searches.append(search)
                if (run.folder / UNFINISHED).exists():
                    warnings.append(f"{run.folder} is unfinished, which skews its row. See `search resume=`.")
            case ModelRun() as model:
                models.append(model)
            case None:
                warnings.append(f"Left out: {run.folder} has no result yet.")
    result = CompareResult(folder, search_rows(searches), model_rows(models))
    for row in (*result.searches, *result.models):
        if len(set(row.seeds)) < len(row.seeds):
            warnings.append(f"{row.name} on {row.data} repeats a seed, so its spread may be too small.")
    for warning in warnings:
        log.warning(warning)
    if not searches and not models:
        raise UserError("runs: none of them has a result yet.")
    specs = {names[run.fingerprint]: parse(DatasetSpec, run.config["dataset"], "dataset") for run in stored}
    caveats = [f"{name}: {caveat}" for name, spec in specs.items() for caveat in data_caveats(spec)]
    facts = {"runs": [str(run.folder) for run in stored], "caveats": caveats + warnings}
    points = progress(searches)
    with new_run(folder):
        describe(folder, "compare", plain(settings), facts)
        for name, rows in (("searches", result.searches), ("models", result.models), ("progress", points)):
            if rows:
                write_table(folder / f"{name}.csv", map(plain, rows))
        if points:
            plot_progress(folder / "progress.svg", points)
    return result


def _search(run: _Stored, data: str) -> SearchRun | None:
    records = read_records(run.folder)
    outcomes = [record.outcome for record in architecture_trials(records)]
    if not any(outcome.status == "ok" for outcome in outcomes):
        return None
    losses = tuple(math.inf if o.valid_logloss is None else o.valid_logloss for o in outcomes)
    return SearchRun(data, search_variant(run.config), run.config["seed"], records[-1].elapsed, losses)


def _model(run: _Stored, data: str) -> ModelRun | None:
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
