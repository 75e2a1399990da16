"""The keys of each command, which its workflow takes."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from autoctr_cli.config.dataset import DEMO, DatasetSpec, Rate
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import AUTO_TRAINER, read_trainer
from autoctr_cli.config.run import ExecutorSettings, RunSettings
from autoctr_cli.config.search import (
    HALVING,
    STUDY_BLOCKS,
    BlocksSettings,
    Budget,
    FidelitySettings,
    StudyOptions,
    TimeBudget,
)
from autoctr_cli.config.searchers import with_defaults
from autoctr_cli.core.checked import Checked, Count


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings(RunSettings):
    """The keys of `preprocess` and `inspect`, and of every command that reads a data set."""

    dataset: DatasetSpec = DEMO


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
    """The keys of `baselines`."""

    models: tuple[str, ...] = ("lightgbm", "logistic", "deepfm", "dlrm", "autoint")  # and the base rate
    budget: TimeBudget = TimeBudget(30)


@dataclass(frozen=True, kw_only=True)
class ResumableSettings(TrainingSettings):
    """The keys of the commands that can be continued."""

    blocks: BlocksSettings = BlocksSettings()
    resume: str | None = None  # the run to continue


@dataclass(frozen=True, kw_only=True)
class SearchSettings(ResumableSettings):
    """The keys of `search`."""

    searcher: dict[str, Any] = field(default_factory=lambda: {"kind": "evo"})
    fidelity: FidelitySettings = HALVING
    budget: Budget = Budget()
    limits: Limits = Limits()
    base: str | None = None  # an architecture to keep and add to: a JSON file or a baseline's name

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "searcher", with_defaults(self.searcher))


@dataclass(frozen=True, kw_only=True)
class RankConsistencySettings(ResumableSettings):
    """The keys of `rank-consistency`."""

    blocks: BlocksSettings = STUDY_BLOCKS
    study: StudyOptions = StudyOptions()
    budget: TimeBudget = TimeBudget()


@dataclass(frozen=True, kw_only=True)
class ModelSettings(TrainingSettings):
    """The keys of the commands that write a model."""

    blocks: BlocksSettings = BlocksSettings()
    limits: Limits = Limits()
    ensemble: Annotated[int, Field(ge=1, le=32)] = 8  # the most networks that the model may hold
    calibrate: bool = True
    baselines: str | None = "auto"  # auto, none, or the folder of an earlier run that has baselines


@dataclass(frozen=True, kw_only=True)
class FinalFitSettings(ModelSettings):
    """The keys of `final-fit`."""

    run: str | None = None  # a search or a model
    architecture: str | None = None  # in place of run: a JSON file or a baseline's name
    trial: int | str | None = None  # one trial of run, by its id or its name in pareto.csv
    base: str | None = None  # an architecture to merge the result into
    budget: TimeBudget = TimeBudget()  # by default half of the search's time


@dataclass(frozen=True, kw_only=True)
class FitSettings(ModelSettings, SearchSettings):
    """The keys of `fit`."""


@dataclass(frozen=True, kw_only=True)
class InputSettings(Checked):
    """How to read new rows. By default, as in training."""

    encoding: str | None = None
    separator: str | None = None
    day_first: bool | None = None


@dataclass(frozen=True, kw_only=True)
class LabelledInputSettings(InputSettings):
    """How to read new rows that have labels."""

    label: str | None = None
    weight: str | None = None
    negative_rate: Rate | None = None  # the share of the non-clicks that the input kept; by default all


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(RunSettings):
    """The keys of the commands that score rows with a model."""

    model: str | None = None
    input: str | None = None  # a file, folder or glob
    dataset: InputSettings = InputSettings()


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ScoringSettings):
    """The keys of `predict`."""

    output: str | None = None  # by default probabilities.csv in the run directory
    keep: tuple[str, ...] = ()  # columns of the input to copy into the output
    escape: bool = True  # whether a copied cell that a spreadsheet would run as a formula gets a leading '


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ScoringSettings):
    """The keys of `evaluate`."""

    dataset: LabelledInputSettings = LabelledInputSettings()


@dataclass(frozen=True, kw_only=True)
class ExportSettings(RunSettings):
    """The keys of `export`."""

    model: str | None = None
    output: str | None = None  # by default model.onnx in the run directory


@dataclass(frozen=True, kw_only=True)
class ReportSettings(RunSettings):
    """The keys of `report`."""

    run: str | None = None  # a search, a model, a comparison or a study
    output: str | None = None  # by default report.html in the new run directory


@dataclass(frozen=True, kw_only=True)
class CompareSettings(RunSettings):
    """The keys of `compare`."""

    runs: tuple[str, ...] = ()  # as folders, globs or the folders of sweeps


@dataclass(frozen=True, kw_only=True)
class TransferSettings(CompareSettings):
    """The keys of `transfer`."""

    executor: ExecutorSettings = ExecutorSettings()
    cache: str | None = None  # type: ignore[assignment]  # by default each run's own


@dataclass(frozen=True, kw_only=True)
class DrawSettings(RunSettings):
    """The keys of `draw`."""

    run: str | None = None  # a search, for its best architecture, or a model, for each of its networks
    architecture: str | None = None  # in place of run: a JSON file or a baseline's name


@dataclass(frozen=True, kw_only=True)
class ImportanceSettings(RunSettings):
    """The keys of `importance`."""

    run: str | None = None  # a search
    top: Count = 20  # how many to show and plot
