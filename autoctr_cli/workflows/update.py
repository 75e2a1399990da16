"""`autoctr update`: carry a model forward over new labelled rows."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.dataset import DatasetSpec, Join
from autoctr_cli.config.serving import UpdateSettings
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import check_empty, new_folder
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import NEW_COUNT, with_newer_side
from autoctr_cli.features.identity.storage import empty_ledger
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.admission import admit
from autoctr_cli.model.updating.fresh_rows import FreshRows
from autoctr_cli.model.updating.update import Comparison, Updater
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.runs.directory import (
    MODEL_INDEX,
    MODELS,
    UPDATE_FILE,
    choose_folder,
    copy_run_files,
    read_config,
)
from autoctr_cli.workflows.new_rows import (
    NewRows,
    key_columns,
    open_rows,
    outcome_columns,
    warn_of_contradictions,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UpdateResult:
    """The new model's folder, and the content of its update.json."""

    folder: Path
    rows: int  # those that added anything
    late_outcomes: int  # those among them that added an outcome to an impression that was counted before
    repeated: int  # those that added nothing
    new_values: dict[str, int]  # by column, those that got rows of their own
    new_side_rows: dict[str, int]  # by side table
    comparison: Comparison | None  # None if it was not trained
    refit: bool  # whether it learnt from the held-out rows after they were scored


def update(settings: UpdateSettings) -> UpdateResult:
    folder = choose_folder(settings.out, "update")
    new = open_rows(settings, "update")
    check_empty(folder)  # a run may reuse the folder of one that failed, but a new model needs an empty one
    old = new.model
    fitted = _fitted_with(new.source)
    if not (settings.train or old.memory or old.encoder.joins.tables):
        raise UserError(
            "train=false moves a memory and side tables, and this model has neither. Leave it out."
        )
    if settings.refit and not settings.train:
        raise UserError("refit=true trains on the held-out rows too. Leave out train=false.")
    if settings.dataset.negative_rate is None and old.negative_rate < 1:
        log.warning("These rows are taken to have all their non-clicks. If not, set dataset.negative_rate.")
    spec = parse(DatasetSpec, fitted.get("dataset") or {}, str(new.source))
    outcomes = outcome_columns(settings, new)
    encoder = _with_side_tables(new, settings.dataset.joins, spec)
    # An update of the side tables alone learns nothing from its rows, so they may be given again.
    counts_rows = bool(settings.train or old.memory)
    ledger = old.ledger if counts_rows else empty_ledger(encoder)
    admission = admit(new.inputs, new.dialect, outcomes, encoder, old.memory, ledger)
    fresh = FreshRows(admission, new.dialect, outcomes, key_columns(settings, new, ()), old.memory)
    outline = fresh.outline(encoder)
    warn_of_contradictions(outline)
    is_new = outline.same_within_row(admission.wholly_new)
    traffic = is_new & ~_strays(fresh, encoder)

    comparison = None
    if not settings.train:
        model = old.with_members(encoder, [member.dump() for member in old.members])
    elif traffic.any():
        model, comparison = _updater(settings, old, fresh, fitted, spec).train(
            encoder, outline, traffic, settings.refit
        )
    else:
        log.info("No row is a new impression to train on, so only the counts change.")
        model = _updater(settings, old, fresh, fitted, spec).count_only(encoder, outline)
    model.memory = fresh.next_memory(model.encoder)
    model.ledger = admission.ledger if counts_rows else old.ledger

    result = UpdateResult(
        folder,
        rows=outline.counts()[0],
        late_outcomes=outline.counts(~is_new)[0],
        repeated=admission.repeated,
        new_values=_new_values(old.encoder, model.encoder),
        new_side_rows=_new_side_rows(old.encoder, model.encoder),
        comparison=comparison,
        refit=settings.refit and comparison is not None,
    )
    with new_folder(folder, last=MODEL_INDEX) as draft:
        model.save(draft)
        copy_run_files(new.source, draft)
        summary = {key: value for key, value in plain(result).items() if key != "folder"}
        formats.UPDATE.write(draft / UPDATE_FILE, {"config": plain(settings)} | summary)
    return result


def _strays(fresh: FreshRows, encoder: Encoder) -> np.ndarray:
    """Return a mask of the rows that are dated far ahead of the rest, and name the first of them."""
    strays = fresh.ahead_of_the_rest(encoder)
    if strays.any():
        log.warning(
            "%s is dated far ahead of the other rows. Such rows, %d in all, are set aside in the memory "
            "until its time reaches theirs.",
            fresh.admission.place(int(strays.argmax())),
            strays.sum(),
        )
    return strays


def _updater(
    settings: UpdateSettings, old: Model, fresh: FreshRows, fitted: dict[str, Any], spec: DatasetSpec
) -> Updater:
    pinned = fitted.get("trainer", {}).get("rare_below")
    least = {"dataset": spec.rare_below}.get(pinned, pinned if isinstance(pinned, int) else NEW_COUNT)
    hardware = Hardware.choose(settings.device, settings.precision, settings.threads)
    return Updater(old, fresh, hardware, settings.seed, least, spec.max_values)


def _fitted_with(model: Path) -> dict[str, Any]:
    """Return the config of the model's fit, or an empty one, since a model works without it."""
    try:
        return read_config(model, *MODELS)
    except UserError:
        return {}


def _with_side_tables(new: NewRows, given: tuple[Join, ...] | None, spec: DatasetSpec) -> Encoder:
    """Return the encoder with its side tables read again, from the `given` files or else from the fit's."""
    encoder = new.model.encoder
    for join in spec.joins if given is None else given:
        try:
            paths = find_files(join.path, "dataset.joins")
        except UserError as error:
            if given is not None:
                raise
            log.warning("A side table stays as it is. %s", error)
            continue
        newer = with_newer_side(encoder, SideRows.read(join, paths, encoder.dialect))
        if given is not None and all(
            a is b for a, b in zip(newer.joins.tables, encoder.joins.tables, strict=True)
        ):
            have = "; ".join(
                f"{', '.join(t.columns)} on {', '.join(t.link.keys)}" for t in encoder.joins.tables
            )
            raise UserError(
                f"dataset.joins: {join.path} lacks the key, the time, until or a column of each of the "
                f"model's side tables: {have or 'it has none'}."
            )
        encoder = newer
    return encoder


def _new_values(before: Encoder, now: Encoder) -> dict[str, int]:
    values: dict[str, int] = {}
    for old, new in zip(before.categorical, now.categorical, strict=True):
        values[new.name] = values.get(new.name, 0) + len(new.values) - len(old.values)
    return {name: count for name, count in values.items() if count}


def _new_side_rows(before: Encoder, now: Encoder) -> dict[str, int]:
    pairs = zip(before.joins.tables, now.joins.tables, strict=True)
    sides = {new.link.name: len(new.table) - len(old.table) for old, new in pairs}
    return {name: count for name, count in sides.items() if count}
