"""The settings of each command, as a dataclass whose fields are the command's keys.

The docstring of a command's class is printed as its `--help`, so it has a fixed form: a summary on one line,
and then the arguments of one example on each line. The keys are therefore explained in comments.

The command line builds these classes and passes them to the functions in `workflows`. Python code can too::

    predict(PredictSettings(model="runs/model", input="new.csv", output="scores.csv"))
"""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from autoctr_cli.config import search
from autoctr_cli.config.dataset import DEMO, DatasetSpec, Names, Rate
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import AUTO_TRAINER, read_trainer
from autoctr_cli.config.run import ExecutorSettings, RunSettings
from autoctr_cli.config.searchers import JOINT, with_defaults
from autoctr_cli.core.checked import Checked, Count

# The files of outcomes: one, one for each entry of the fit's `dataset.outcomes`, or one by label.
OutcomePaths = str | tuple[str, ...] | dict[str, str]


@dataclass(frozen=True, kw_only=True)
class DemoSettings(RunSettings):
    """Write a synthetic log with times and side tables, and the YAML that describes it.

    out=shop
    """

    rows: Annotated[int, Field(ge=1000, le=50_000_000)] = 100_000  # the length of the log


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings(RunSettings):
    """Encode a data set into the cache. Other commands do this when they need it.

    dataset=criteo dataset.path=train.txt
    dataset=file dataset.path=clicks.csv dataset.label=clicked dataset.drop=[request_id]
    """

    dataset: DatasetSpec = DEMO
    features: FeatureSettings = FeatureSettings()


class InspectSettings(PreprocessSettings):
    """Show each column's role and any warnings, and write a dataset YAML to edit.

    dataset=file dataset.path=clicks.csv dataset.label=clicked
    dataset=file dataset.path=clicks.csv dataset.label=clicked dataset.time=shown_at out=runs/columns
    """


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(PreprocessSettings):
    """The keys of every command that trains on one data set."""

    executor: ExecutorSettings = ExecutorSettings()
    trainer: dict[str, Any] = field(default_factory=AUTO_TRAINER.copy)
    experiment: dict[str, Any] = field(default_factory=dict)  # its keys are already applied

    def __post_init__(self) -> None:
        read_trainer(self.trainer, self.dataset.rare_below)  # a bad key is refused before any data is read


@dataclass(frozen=True, kw_only=True)
class BaselinesSettings(TrainingSettings):
    """Train only the baselines: logistic regression, LightGBM, DeepFM and others.

    dataset=file dataset.path=clicks.csv dataset.label=clicked out=runs/baselines
    dataset=kdd models=[logistic,lightgbm] budget.minutes=5
    """

    models: tuple[str, ...] = ("lightgbm", "logistic", "deepfm", "dlrm", "autoint")  # and the base rate
    budget: search.TimeBudget = search.TimeBudget(30)


@dataclass(frozen=True, kw_only=True)
class ResumableSettings(TrainingSettings):
    """The keys of the commands that can be continued."""

    blocks: search.BlocksSettings = search.BlocksSettings()
    resume: str | None = None  # the run to continue


@dataclass(frozen=True, kw_only=True)
class SearchSettings(ResumableSettings):
    """Search features, architectures and hyperparameters for the best ensemble.

    dataset=file dataset.path=clicks.csv dataset.label=clicked out=runs/search
    dataset=criteo searcher=evo trainer=paper fidelity=hash
    dataset=kdd blocks=extended limits.macs=100000
    base=deepfm_small searcher=grow
    fidelity=halving executor=dask executor.address=tcp://head:8786
    resume=runs/search budget.minutes=120
    -m seed=42,2019,1234
    """

    searcher: dict[str, Any] = field(default_factory=lambda: {"kind": JOINT})
    fidelity: search.FidelitySettings = search.HALVING
    budget: search.Budget = search.Budget()
    limits: Limits = Limits()
    base: str | None = None  # an architecture to keep and add to: a JSON file or a baseline's name
    tracking: str | None = None  # an MLflow store to log the run to: a folder or a URI

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "searcher", with_defaults(self.searcher))

    @property
    def is_joint(self) -> bool:
        return self.searcher.get("kind") == JOINT


@dataclass(frozen=True, kw_only=True)
class RankConsistencySettings(ResumableSettings):
    """Find the cheapest shortened training that ranks architectures as full training does.

    dataset=file dataset.path=clicks.csv dataset.label=clicked study.rows=[10000,50000]
    dataset=criteo experiment=paper out=runs/study
    resume=runs/study
    """

    blocks: search.BlocksSettings = search.STUDY_BLOCKS
    study: search.StudyOptions = search.StudyOptions()
    budget: search.TimeBudget = search.TimeBudget()


@dataclass(frozen=True, kw_only=True)
class ModelSettings(TrainingSettings):
    """The keys of the commands that write a model."""

    blocks: search.BlocksSettings = search.BlocksSettings()
    limits: Limits = Limits()
    ensemble: Annotated[int, Field(ge=1, le=32)] = 8  # the most networks that the model may hold
    calibrate: bool = True
    refit: bool = False  # whether the model is trained again on all the rows, once it has been scored
    tracking: str | None = None  # an MLflow store to log the run to: a folder or a URI
    baselines: str | None = "auto"  # auto, none, or the folder of an earlier run that has baselines


@dataclass(frozen=True, kw_only=True)
class FinalFitSettings(ModelSettings):
    """Turn a search's result into a model, and compare it with baselines.

    run=runs/search out=runs/model
    run=runs/search ensemble=1 baselines=runs/baselines
    run=runs/search trial=12
    run=runs/model dataset.path=newer.csv
    architecture=deepfm dataset=avazu
    """

    run: str | None = None  # a search or a model
    architecture: str | None = None  # in place of run: a JSON file or a baseline's name
    trial: int | str | None = None  # one trial of run, by its id or its name in pareto.csv
    base: str | None = None  # an architecture to merge the result into
    budget: search.TimeBudget = search.TimeBudget()  # by default half of the search's time


@dataclass(frozen=True, kw_only=True)
class FitSettings(ModelSettings, SearchSettings):
    """Search, train, compare with baselines and write a model, all inside budget.minutes.

    budget.minutes=2
    dataset=file dataset.path=clicks.csv dataset.label=clicked budget.minutes=30 out=runs/model
    dataset=log.yaml dataset.user=user_id dataset.item=item_id dataset.refresh=60s
    dataset=log.yaml dataset.label=[click,like,buy] dataset.follows.buy=click
    resume=runs/model
    """


@dataclass(frozen=True, kw_only=True)
class InputSettings(Checked):
    """The `dataset` keys of a command that scores new rows, which say how to read its `input`.

    A key that is None follows the model's training files. `DatasetSpec` explains the keys.
    """

    encoding: str | None = None
    separator: str | None = None
    day_first: bool | None = None
    timezone: str | None = None
    multiline: bool | None = None


@dataclass(frozen=True, kw_only=True)
class LabelledInputSettings(InputSettings):
    """The `dataset` keys of a command whose `input` has labels.

    All but `negative_rate` name columns of the input, and default to the names in the training files.
    """

    label: str | Names | None = None  # for a multi-label model: one of its labels, or a column for each
    impressions: str | None = None  # for aggregated rows: the label counts clicks out of this column
    weight: str | None = None
    time: str | None = None
    user: str | None = None
    item: str | None = None
    negative_rate: Rate | None = None  # the share of the non-clicks that the input kept; by default all


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(RunSettings):
    """The keys of the commands that score rows with a model."""

    model: str | None = None  # the model's folder
    input: str | None = None  # a file, folder or glob
    dataset: InputSettings = InputSettings()


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ScoringSettings):
    """Score raw rows: one click probability per row, in order.

    model=runs/model input=new.csv output=scores.csv
    model=runs/model input=new.csv output=scores.csv keep=[request_id]
    """

    output: str | None = None  # by default probabilities.csv in the run directory
    keep: tuple[str, ...] = ()  # columns of the input to copy into the output
    escape: bool = True  # whether a copied cell that a spreadsheet would run as a formula gets a leading '


@dataclass(frozen=True, kw_only=True)
class LabelledScoringSettings(ScoringSettings):
    """The keys of the commands that score labelled rows."""

    dataset: LabelledInputSettings = LabelledInputSettings()
    group: str | None = None  # the column that groups rows for GAUC; by default the user
    outcomes: OutcomePaths | None = None  # the clicks or purchases, for a model fitted with dataset.outcomes


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(LabelledScoringSettings):
    """Score a model on a labelled log, overall and by segment.

    model=runs/model input=last-week.csv
    model=runs/model input=last-week.csv group=session_id by=[country,price]
    model=runs/model input=impressions.csv outcomes=clicks.csv
    """

    by: tuple[str, ...] = ()  # columns to break the scores down by


@dataclass(frozen=True, kw_only=True)
class ReportSettings(RunSettings):
    """Write one HTML page about a search, a model, a comparison or a study.

    run=runs/model
    run=runs/search output=search.html
    """

    run: str | None = None  # a search, a model, a comparison or a study
    output: str | None = None  # by default report.html in the new run directory


@dataclass(frozen=True, kw_only=True)
class CompareSettings(LabelledScoringSettings):
    """Say which model is better on new rows, or put the stored scores of runs side by side.

    models=[runs/yesterday,runs/today] input=new.csv
    runs=[runs/sweep]
    runs=[runs/evo-*,runs/random-*] out=runs/comparison
    """

    runs: tuple[str, ...] = ()  # finished runs, as folders, globs or the folders of sweeps
    models: tuple[str, ...] = ()  # in place of runs: models to score on `input`, each against the first


@dataclass(frozen=True, kw_only=True)
class TransferSettings(RunSettings):
    """Train each search's best architecture on each search's data.

    runs=[runs/criteo,runs/avazu,runs/kdd]
    resume=runs/transfer
    """

    runs: tuple[str, ...] = ()  # searches, as folders, globs or the folders of sweeps
    executor: ExecutorSettings = ExecutorSettings()
    cache: str | None = None  # type: ignore[assignment]  # by default each run's own
    resume: str | None = None  # the run to continue


@dataclass(frozen=True, kw_only=True)
class DrawSettings(RunSettings):
    """Draw an architecture as text, SVG and DOT.

    run=runs/search
    run=runs/model out=runs/drawings
    architecture=dlrm
    """

    run: str | None = None  # a search, for its best architecture, or a model, for each of its networks
    architecture: str | None = None  # in place of run: a JSON file or a baseline's name


@dataclass(frozen=True, kw_only=True)
class ImportanceSettings(LabelledScoringSettings):
    """Show which columns matter to a model, or which network blocks mattered in a search.

    model=runs/model
    model=runs/model input=last-week.csv
    run=runs/search
    """

    run: str | None = None  # in place of model: a search
    top: Count = 20  # how many of the most important columns or blocks to show
