"""The checked form of each command's config."""

import functools
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import joblib
from pydantic import Field

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.dataset import DatasetSpec, Rate
from autoctr_cli.config.search import Budget
from autoctr_cli.core.checked import Checked, Count, Positive, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.cache import prepare
from autoctr_cli.executors.base import Executor
from autoctr_cli.executors.workers import ExecutorSettings, Machine, local_workers, survey
from autoctr_cli.model.hardware import DeviceChoice, Hardware, PrecisionChoice
from autoctr_cli.searchers.base import read_searcher
from autoctr_cli.space.limits import Limits
from autoctr_cli.studies.design import StudyOptions
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import RecipeSpace

_Fraction = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class BlocksSettings(Checked):
    slots: Annotated[int, Field(ge=1, le=16)]
    types: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    min_blocks: Count = 1
    name: str = "paper"
    feature_groups: bool = False
    drop_features: bool = False

    def __post_init__(self) -> None:
        if self.min_blocks > self.slots:
            raise UserError(f"blocks.min_blocks is {self.min_blocks}, but blocks.slots is {self.slots}.")


@dataclass(frozen=True, kw_only=True)
class FidelitySettings(Checked):
    rows: Annotated[int, Field(ge=50)] | Literal["auto"] | None
    hash_size: Annotated[int, Field(ge=3)] | None
    warm: bool = False
    rungs: tuple[_Fraction, ...] = ()
    keep: _Fraction = 0.5
    stretch: Annotated[float, Field(ge=1, le=10)] = 1.0

    def __post_init__(self) -> None:
        if list(self.rungs) != sorted(set(self.rungs)):
            raise UserError(f"fidelity.rungs must rise, as in [0.125,0.25,0.5], not {list(self.rungs)}.")


@dataclass(frozen=True, kw_only=True)
class TimeBudget(Checked):
    minutes: Positive | None


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """What every command has."""

    out: str | None
    cache: str
    seed: int
    workers: Count | Literal["auto"]
    threads: Count
    device: DeviceChoice
    precision: PrecisionChoice

    def hardware(self) -> Hardware:
        return Hardware.choose(self.device, self.precision, self.threads)

    def scoring_hardware(self) -> Hardware:
        """For running a finished model: all the workers' threads in one process, and fp32."""
        return Hardware.choose(self.device, "fp32", self.cores())

    def cores(self) -> int:
        """How many of this machine's cores the command may use."""
        return min(joblib.cpu_count(), sys.maxsize if self.workers == "auto" else self.workers * self.threads)

    def worker_count(self) -> int:
        return local_workers(self.hardware()) if self.workers == "auto" else self.workers


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings(RunSettings):
    dataset: DatasetSpec

    def store(self) -> Store:
        return prepare(self.dataset, Path(self.cache), self.cores())


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(RunSettings):
    executor: ExecutorSettings

    def new_executor(self) -> Executor:
        if not self._cluster:
            return self.executor.start(self.worker_count())
        return self.executor.start(None if self.workers == "auto" else self.workers, self._cluster[0].places)

    def hardware(self) -> Hardware:
        return self._cluster[0].hardware if self._cluster else super().hardware()

    def scoring_hardware(self) -> Hardware:
        """The driver of a cluster of GPUs need not have one."""
        if self.executor.address and self.device == "cuda":
            return Hardware.choose("auto", "fp32", self.cores())
        return super().scoring_hardware()

    def worker_count(self) -> int:
        return self._cluster[1] if self._cluster and self.workers == "auto" else super().worker_count()

    @functools.cached_property
    def _cluster(self) -> tuple[Machine, int] | None:
        return (
            survey(self.executor, self.device, self.precision, self.threads)
            if self.executor.address
            else None
        )


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(PreprocessSettings, WorkerSettings):
    """What every command that trains on one data set has."""

    trainer: dict[str, Any]
    experiment: dict[str, Any] = field(default_factory=dict)  # its keys are already applied

    def __post_init__(self) -> None:
        self.recipes()  # a bad key is refused before any data is read

    def recipes(self) -> RecipeSpace:
        return RecipeSpace.from_config(self.trainer, self.dataset.rare_below)

    def workbench(self, block_types: dict[str, dict[str, Any]]) -> Workbench:
        """On all the rows, with every built-in block type beside the given ones."""
        types, hardware = buildable_types(block_types), self.hardware()
        return Workbench(self.store(), types, hardware)


@dataclass(frozen=True, kw_only=True)
class BaselinesSettings(TrainingSettings):
    budget: TimeBudget
    models: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ResumableSettings(TrainingSettings):
    blocks: BlocksSettings
    resume: str | None = None


@dataclass(frozen=True, kw_only=True)
class SearchSettings(ResumableSettings):
    searcher: dict[str, Any]
    fidelity: FidelitySettings
    budget: Budget
    limits: Limits
    base: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # With the defaults filled in, a run from before an option existed equals one that leaves it alone.
        self.searcher.update(plain(read_searcher(self.searcher)[1]))


@dataclass(frozen=True, kw_only=True)
class ModelSettings(TrainingSettings):
    """What the commands that write a model have."""

    ensemble: Annotated[int, Field(ge=1, le=32)]
    calibrate: bool
    baselines: str | None


@dataclass(frozen=True, kw_only=True)
class FinalFitSettings(ModelSettings):
    run: str | None
    architecture: str | None
    blocks: BlocksSettings
    budget: TimeBudget
    limits: Limits
    base: str | None = None
    trial: int | str | None = None


@dataclass(frozen=True, kw_only=True)
class FitSettings(ModelSettings, SearchSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(Checked):
    encoding: str | None
    separator: str | None
    day_first: bool | None


@dataclass(frozen=True, kw_only=True)
class LabelledSettings(ReadingSettings):
    label: str | None
    weight: str | None
    negative_rate: Rate | None


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(RunSettings):
    model: str | None
    input: str | None
    dataset: ReadingSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ScoringSettings):
    output: str | None
    keep: tuple[str, ...]
    escape: bool


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ScoringSettings):
    dataset: LabelledSettings


@dataclass(frozen=True, kw_only=True)
class ExportSettings(RunSettings):
    model: str | None
    output: str | None


@dataclass(frozen=True, kw_only=True)
class ReportSettings(RunSettings):
    run: str | None
    output: str | None


@dataclass(frozen=True, kw_only=True)
class RankConsistencySettings(ResumableSettings):
    study: StudyOptions
    budget: TimeBudget


@dataclass(frozen=True, kw_only=True)
class CompareSettings(RunSettings):
    runs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TransferSettings(WorkerSettings):
    runs: tuple[str, ...]
    cache: str | None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class DrawSettings(RunSettings):
    run: str | None
    architecture: str | None


@dataclass(frozen=True, kw_only=True)
class ImportanceSettings(RunSettings):
    run: str | None
    top: Count
