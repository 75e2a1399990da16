"""`autoctr importance model=`: how much a model relies on each column.

The measure is permutation importance: the rise in logloss when the column's values are shuffled among rows.
"""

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
from autoctr_cli.model.importance import (
    ENOUGH_ROWS,
    MAX_ROWS,
    measure_importance,
    timed_importance,
    with_whole_requests,
)
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import scoring_hardware
from autoctr_cli.report.study_files import write_column_importance
from autoctr_cli.runs.directory import (
    MODEL_COMMANDS,
    UPDATE_FILE,
    choose_folder,
    new_run,
    read_config,
    read_manifest,
    write_manifest_and_config,
)
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import cached_folder
from autoctr_cli.workflows.labelled_rows import score_labelled
from autoctr_cli.workflows.new_rows import open_rows

log = logging.getLogger(__name__)

_SECONDS_TO_MEASURE = 60  # on the validation rows, of which fewer are used if the time is short


@dataclass(frozen=True)
class ColumnImportanceResult:
    """Each column's importance, and what it was measured on."""

    folder: Path
    importance: PermutationImportance
    members: int  # how many the model has, of which the measurement may have used only the first
    input: str | None  # the rows that were used, or None for the model's validation rows
    top: int  # how many columns to show


def column_importance(settings: ImportanceSettings) -> ColumnImportanceResult:
    """Write the importance of each column, on `settings.input` or else on the model's validation rows."""
    folder = choose_folder(settings.out, "importance")
    model, importance = _on_input(settings) if settings.input else _on_validation_rows(settings)
    with new_run(folder):
        facts = {"rows": importance.rows, "members": importance.networks}
        write_manifest_and_config(folder, "importance", plain(settings), facts)
        write_column_importance(folder, importance)
    return ColumnImportanceResult(folder, importance, len(model.members), settings.input, settings.top)


def _on_input(settings: ImportanceSettings) -> tuple[Model, PermutationImportance]:
    """Return the model, and the importance that all its members give on a sample of the labelled input."""
    new_rows = open_rows(settings, "importance")
    model = new_rows.model
    labelled = score_labelled(settings, new_rows)[0]

    # Scoring keeps no features, so a second pass over the input encodes the rows of the sample.
    sample = with_whole_requests(labelled.rows.sample(MAX_ROWS, stream(settings.seed, "rows")))
    positions = np.arange(len(sample)) if sample.subset is None else sample.subset
    features = _take_rows(new_rows.scoring.encoded(labelled.outcomes), positions)
    rows = sample.stored_with(features, positions)

    # This moves the logits from the share of non-clicks that training kept to the share that the input kept.
    shift = math.log(model.negative_rate / (settings.dataset.negative_rate or 1))
    importance = measure_importance(
        model,
        rows,
        scoring_hardware(settings),
        settings.seed,
        len(model.members),
        shift=shift,
        label=labelled.label,
    )
    return model, importance


def _take_rows(chunks: Iterable[Encoded], positions: np.ndarray) -> Encoded:
    """Return the rows at these ascending positions, which count through all the chunks."""
    parts = []
    start = 0
    for chunk in chunks:
        end = start + len(chunk.ids)
        first, last = np.searchsorted(positions, [start, end])
        within_chunk = positions[first:last] - start
        parts.append(chunk.take(within_chunk))
        start = end
    return Encoded.join(parts)


def _on_validation_rows(settings: ImportanceSettings) -> tuple[Model, PermutationImportance]:
    """Return the model, and the importance that its fit measured on the validation rows.

    If the fit had time for too few rows, or the model has been updated since, the importance is measured
    again, provided that the validation rows are still in the cache.
    """
    source = Path(settings.model or "").expanduser()
    model = Model.load(source)
    diagnostics = Diagnostics.load(source)
    is_updated = (source / UPDATE_FILE).exists()
    importance = diagnostics.importance if diagnostics and not is_updated else None
    valid_rows, fit_cache = _validation_size_and_cache(source)
    if importance and importance.rows >= min(valid_rows, ENOUGH_ROWS):
        return model, importance

    advice = f"Measure it on labelled rows: autoctr importance model={shlex.quote(str(source))} input=FILE"
    cache = _cache_with_memory_of(model, fit_cache) if fit_cache else None
    if cache:
        importance = _measure_in_cache(settings, model, cache) or importance
    elif importance:
        log.warning(
            "The stored importance was measured on only %s rows, and the validation rows are no longer in "
            "the cache. %s",
            f"{importance.rows:,}",
            advice,
        )
    if not importance:
        since = " since its update" if is_updated else ""
        raise UserError(f"model: {source} has no stored importance{since}. {advice}")
    return model, importance


def _validation_size_and_cache(source: Path) -> tuple[int, Path | None]:
    """Return how many validation rows a model's fit had, and the folder in which it cached its data.

    The result is (0, None) if the manifest or the config is missing, as a model works without them.
    """
    try:
        data = read_manifest(source, *MODEL_COMMANDS)["data"]
        cache = read_config(source, *MODEL_COMMANDS)["cache"]
    except UserError:
        return 0, None
    return data["splits"]["valid"]["rows"], cached_folder(data["fingerprint"], Path(cache))


def _cache_with_memory_of(model: Model, cache: Path) -> Path | None:
    """Return the cached folder whose rows have the model's derived features, or None if there is none.

    If the search added features, those rows are not in `cache`, but beside it in a folder `CACHE-wDIGEST`.
    """
    for folder in [cache, *cache.parent.glob(f"{cache.name}-w*")]:
        is_complete = folder.is_dir() and not folder.suffix  # locks and unfinished folders have a suffix
        if (
            is_complete
            and load_encoder(folder, is_cached=True).derived.memory == model.encoder.derived.memory
        ):
            return folder
    return None


def _measure_in_cache(
    settings: ImportanceSettings, model: Model, cache: Path
) -> PermutationImportance | None:
    """Measure the main label's importance on cached validation rows. Return None if the time is too short."""
    log.info("Measuring on the validation rows in %s, for up to %d seconds", cache, _SECONDS_TO_MEASURE)
    hardware = scoring_hardware(settings)
    hardware.activate()
    rows = Store(cache).rows("valid").of_label(0)
    return timed_importance(model, rows, hardware, _SECONDS_TO_MEASURE, settings.seed)
