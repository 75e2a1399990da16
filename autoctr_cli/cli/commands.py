"""The commands and their help. This module imports nothing heavy, so `--help` is quick."""

from dataclasses import dataclass
from typing import Any

from autoctr_cli.config import commands as keys


@dataclass(frozen=True)
class Command:
    name: str
    settings: type[Any]
    summary: str
    examples: tuple[str, ...]
    display: str = "results"  # the module of this package that shows its result

    @property
    def function(self) -> str:
        """The name of its module in `workflows`, and of its function there."""
        return self.name.replace("-", "_")


_OWN_DATA = "dataset=file dataset.path=clicks.csv dataset.label=clicked"

COMMANDS = {
    command.name: command
    for command in (
        Command(
            "fit",
            keys.FitSettings,
            "Search, train, compare with baselines and write a model, all inside budget.minutes",
            ("budget.minutes=2", f"{_OWN_DATA} budget.minutes=30 out=runs/model"),
        ),
        Command(
            "inspect",
            keys.PreprocessSettings,
            "Show each column's role and any warnings, and write a dataset YAML to edit",
            (_OWN_DATA, f"{_OWN_DATA} dataset.time=shown_at out=runs/columns"),
            "data_results",
        ),
        Command(
            "preprocess",
            keys.PreprocessSettings,
            "Encode a data set into the cache. Other commands do this when they need it",
            ("dataset=criteo dataset.path=train.txt", f"{_OWN_DATA} dataset.drop=[request_id]"),
            "data_results",
        ),
        Command(
            "search",
            keys.SearchSettings,
            "Search for the best training recipe and architecture",
            (
                f"{_OWN_DATA} out=runs/search",
                "dataset=criteo searcher=evo trainer=paper fidelity=hash",
                "dataset=kdd blocks=extended limits.macs=100000",
                "base=deepfm_small searcher=grow",
                "fidelity=halving executor=dask executor.address=tcp://head:8786",
                "resume=runs/search budget.minutes=120",
                "-m seed=42,2019,1234",
            ),
        ),
        Command(
            "final-fit",
            keys.FinalFitSettings,
            "Train a search's result on all the data, write a model and compare it with baselines",
            (
                "run=runs/search out=runs/model",
                "run=runs/search ensemble=1 baselines=runs/baselines",
                "run=runs/search trial=12",
                "run=runs/model dataset.path=newer.csv",
                "architecture=deepfm dataset=avazu",
            ),
        ),
        Command(
            "baselines",
            keys.BaselinesSettings,
            "Train the base rate, logistic regression, LightGBM, DeepFM, DLRM and AutoInt+",
            (f"{_OWN_DATA} out=runs/baselines", "dataset=kdd models=[logistic,lightgbm] budget.minutes=5"),
        ),
        Command(
            "predict",
            keys.PredictSettings,
            "Score raw rows: one click probability per row, in order",
            (
                "model=runs/model input=new.csv output=scores.csv",
                "model=runs/model input=new.csv output=scores.csv keep=[request_id]",
            ),
            "data_results",
        ),
        Command(
            "evaluate",
            keys.EvaluateSettings,
            "Score a model on a labelled log, and show how many of its values are new",
            ("model=runs/model input=last-week.csv",),
            "data_results",
        ),
        Command(
            "export",
            keys.ExportSettings,
            "Write a model as ONNX with an encoder file, and check it in onnxruntime",
            ("model=runs/model output=model.onnx",),
            "data_results",
        ),
        Command(
            "report",
            keys.ReportSettings,
            "Write one HTML page about a search, a model, a comparison or a study",
            ("run=runs/model", "run=runs/search output=search.html"),
            "study_results",
        ),
        Command(
            "rank-consistency",
            keys.RankConsistencySettings,
            "Measure how well cheap fidelities rank architectures, and name the cheapest to trust",
            (
                f"{_OWN_DATA} study.rows=[10000,50000]",
                "dataset=criteo experiment=paper out=runs/study",
                "resume=runs/study",
            ),
            "study_results",
        ),
        Command(
            "compare",
            keys.CompareSettings,
            "Put searches and models side by side, as mean and spread over their seeds",
            ("runs=[runs/sweep]", "runs=[runs/evo-*,runs/random-*] out=runs/comparison"),
            "study_results",
        ),
        Command(
            "transfer",
            keys.TransferSettings,
            "Train each search's best architecture on each search's data",
            ("runs=[runs/criteo,runs/avazu,runs/kdd]",),
            "study_results",
        ),
        Command(
            "draw",
            keys.DrawSettings,
            "Draw an architecture as text, SVG and DOT",
            ("run=runs/search", "run=runs/model out=runs/drawings", "architecture=dlrm"),
            "study_results",
        ),
        Command(
            "importance",
            keys.ImportanceSettings,
            "Show which block types matter at which position, as the guider learns it from a search",
            ("run=runs/search",),
            "study_results",
        ),
    )
}
