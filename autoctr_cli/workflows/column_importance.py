"""`autoctr importance model=`: how much a model relies on each column."""

import logging
import math
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autoctr_cli.config.commands import ImportanceSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.evaluation.diagnostics import Diagnostics, PermutationImportance
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.encoder_storage import load_encoder
from autoctr_cli.model.importance import ENOUGH_ROWS, MAX_ROWS, measure_importance, timed_importance
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import scoring_hardware
from autoctr_cli.report.study_files import write_column_importance
from autoctr_cli.runs.directory import (
    MODELS,
    UPDATE_FILE,
    choose_folder,
    describe,
    new_run,
    read_config,
    read_manifest,
)
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import cached_folder
from autoctr_cli.workflows.new_rows import open_rows, score_labelled

log = logging.getLogger(__name__)

_SECONDS = 60


@dataclass(frozen=True)
class ColumnImportanceResult:
    """Each column's importance, and what it was measured on."""

    folder: Path
    found: PermutationImportance
    members: int  # of the whole model
    input: str | None  # None for the validation rows of its final fit
    top: int


def column_importance(settings: ImportanceSettings) -> ColumnImportanceResult:
    folder = choose_folder(settings.out, "importance")
    model, found = _measured(settings) if settings.input else _on_validation_rows(settings)
    with new_run(folder):
        describe(folder, "importance", plain(settings), {"rows": found.rows, "members": found.networks})
        write_column_importance(folder, found)
    return ColumnImportanceResult(folder, found, len(model.members), settings.input, settings.top)


def _on_validation_rows(settings: ImportanceSettings) -> tuple[Model, PermutationImportance]:
    """Return the stored importance, or measure it anew if it is of few rows or from before an update."""
    source = Path(settings.model or "").expanduser()
    model, stored = Model.load(source), Diagnostics.load(source)
    is_updated = (source / UPDATE_FILE).exists()
    found = stored.importance if stored and not is_updated else None
    size, cache = _validation_rows(source)
    if found and found.rows >= min(size, ENOUGH_ROWS):
        return model, found
    cure = f"Measure it on labelled rows: autoctr importance model={shlex.quote(str(source))} input=FILE"
    if cache and (cache := _with_memory_of(model, cache)):
        log.info("Measuring on the validation rows in %s, for up to %d seconds", cache, _SECONDS)
        hardware = scoring_hardware(settings)
        hardware.activate()
        found = (
            timed_importance(model, Store(cache).rows("valid").of_label(0), hardware, _SECONDS, settings.seed)
            or found
        )
    elif found:
        log.warning(
            "The stored importance is of only %s rows, and their cache is gone. %s", f"{found.rows:,}", cure
        )
    if not found:
        since = " since its update" if is_updated else ""
        raise UserError(f"model: {source} has no stored importance{since}. {cure}")
    return model, found


def _validation_rows(source: Path) -> tuple[int, Path | None]:
    """How many the model's final fit had, and the folder in which it cached them."""
    try:
        data, cache = read_manifest(source, *MODELS)["data"], read_config(source, *MODELS)["cache"]
    except UserError:  # a model needs neither its manifest nor its config
        return 0, None
    return data["splits"]["valid"]["rows"], cached_folder(data["fingerprint"], Path(cache))


def _with_memory_of(model: Model, cache: Path) -> Path | None:
    """A search may have widened the memory, and its rows are then in a folder beside that one."""
    folders = [cache, *cache.parent.glob(f"{cache.name}-w*")]
    whole = (each for each in folders if each.is_dir() and not each.suffix)
    return next((x for x in whole if load_encoder(x).derived.memory == model.encoder.derived.memory), None)


def _measured(settings: ImportanceSettings) -> tuple[Model, PermutationImportance]:
    new = open_rows(settings, "importance")
    model = new.model
    found = score_labelled(settings, new)[0]
    sample = found.rows.sample(MAX_ROWS, stream(settings.seed, "rows"))
    positions = np.arange(len(sample)) if sample.subset is None else sample.subset
    rows = sample.stored_with(_encoded(new.scoring.encoded(found.outcomes), positions), positions)
    shift = math.log(model.negative_rate / (settings.dataset.negative_rate or 1))
    hardware, count = scoring_hardware(settings), len(model.members)
    return model, measure_importance(
        model, rows, hardware, settings.seed, count, shift=shift, label=found.label
    )


def _encoded(chunks: Iterable[Encoded], positions: np.ndarray) -> Encoded:
    """The rows at these ascending positions."""
    parts, start = [], 0
    for chunk in chunks:
        here = positions[slice(*np.searchsorted(positions, [start, start + len(chunk.ids)]))] - start
        parts.append([array[here] for array in chunk])
        start += len(chunk.ids)
    return Encoded(*map(np.concatenate, zip(*parts, strict=True)))
