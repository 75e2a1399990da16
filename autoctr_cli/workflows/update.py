"""`autoctr update`: write a new model that continues an old one with new labelled rows.

A model's *ledger* records the impressions that it has counted, so that a row which comes again counts once.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.serving import UpdateSettings
from autoctr_cli.config.side_tables import EventFile, Join
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import check_empty, new_folder
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.schema.newer_events import with_newer_events
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import NEW_COUNT, with_newer_side_rows
from autoctr_cli.features.encoding.respelling import Remarks
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.identity.storage import empty_ledger
from autoctr_cli.features.memory.events import BEFORE_ALL
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.admission import Admission, admit
from autoctr_cli.model.updating.comparison import Comparison
from autoctr_cli.model.updating.fresh_rows import FreshRows
from autoctr_cli.model.updating.unresolved import (
    Carried,
    UnresolvedRows,
    carry,
    resolved_until,
    skips_a_period,
)
from autoctr_cli.model.updating.update import Updater
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.runs.directory import (
    MODEL_COMMANDS,
    MODEL_INDEX,
    UNRESOLVED_FILE,
    UPDATE_FILE,
    choose_folder,
    copy_run_files,
    read_config,
)
from autoctr_cli.workflows.input_columns import key_columns, outcome_columns
from autoctr_cli.workflows.labelled_rows import warn_of_contradictions
from autoctr_cli.workflows.new_rows import NewRows, open_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UpdateResult:
    """The new model's folder, and what the update changed. The other fields are stored in `update.json`.

    Attributes:
        folder: The new model.
        rows: The number of rows that added anything to the model.
        late_outcomes: How many of those added an outcome to an impression that had been counted before.
        repeated: The number of rows that added nothing, because they had been counted before.
        new_values: By categorical column, how many new values got an embedding.
        new_side_rows: By side table, how many rows it gained.
        comparison: The scores of both models on the newest rows, or None if nothing was trained.
        refit: Whether the model also learnt from those held-out rows, after they were scored.
        unresolved: How many of the `rows` were only counted, because their attribution windows were open.
        resolved: How many rows that earlier updates left unresolved were used now.
        earlier_outcomes: How many impressions of earlier inputs got an outcome without being given again.
        waiting_outcomes: How many outcomes found no impression, and wait for one.
    """

    folder: Path
    rows: int
    late_outcomes: int
    repeated: int
    new_values: dict[str, int]
    new_side_rows: dict[str, int]
    comparison: Comparison | None
    refit: bool
    unresolved: int
    resolved: int
    earlier_outcomes: int
    waiting_outcomes: int


def update(settings: UpdateSettings) -> UpdateResult:
    """Write a new model that has the input's rows in its weights and memory, and its side tables up to date.

    The old model is left as it is.
    """
    folder = choose_folder(settings.out, "update")
    new_rows = open_rows(settings, "update", keep_unresolved=True)
    check_empty(folder)  # a run may reuse the folder of one that failed, but a new model needs an empty one
    old = new_rows.model
    fit_config = _fit_config(new_rows.source)
    _check_keys(settings, old)
    spec = parse(DatasetSpec, fit_config.get("dataset") or {}, str(new_rows.source))

    # Read the side tables again, and pick out the rows that the model has not counted yet.
    outcomes = outcome_columns(settings, new_rows)
    encoder = _with_side_tables(new_rows, settings.dataset.joins, spec)
    encoder = _with_events(encoder, settings.dataset.events, spec)
    # An update of the side tables alone learns nothing from its rows, so they may be given again.
    counts_rows = bool(settings.train or old.memory)
    ledger = old.ledger if counts_rows else empty_ledger(encoder)
    admission = admit(new_rows.inputs, new_rows.dialect, outcomes, encoder, old.memory, ledger)
    attribution = new_rows.dialect.attribution
    until = resolved_until(attribution.ends, encoder.dialect.outcomes) if attribution else None
    earlier = UnresolvedRows.load(new_rows.source / UNRESOLVED_FILE)
    carried = _carry(earlier, old, admission, until, settings.train) if earlier and counts_rows else None
    keys = key_columns(settings, new_rows, ())
    fresh = FreshRows(admission, new_rows.dialect, outcomes, keys, old.memory, carried)

    # Only new impressions with a credible time are a fair sample of traffic, to calibrate and compare on.
    rows = fresh.outline(encoder)
    warn_of_contradictions(rows)
    _warn_of_ended_events(encoder, fresh)
    is_traffic = rows.same_within_row(fresh.is_new_impression) & ~_far_future_rows(fresh)

    unresolved = [carried.still_open if carried else earlier]
    if settings.train:
        updater = _updater(settings, old, fresh, fit_config, spec)
        model, comparison = _train(updater, encoder, rows, is_traffic, settings.refit)
        unresolved.append(fresh.still_unresolved(model.encoder, rows, until))
    else:
        model = old.with_members(encoder, [member.dump() for member in old.members])
        comparison = None
    model.memory, ledger = fresh.next_memory_and_ledger(model.encoder)
    model.ledger = ledger if counts_rows else old.ledger

    admitted = rows.select(slice(admission.logged.size))
    is_new_impression = admitted.same_within_row(admission.wholly_new)
    result = UpdateResult(
        folder,
        rows=admitted.counts(admission.adds_anything)[0],
        late_outcomes=admitted.counts(admission.adds_anything & ~is_new_impression)[0],
        repeated=admission.repeated,
        new_values=_new_values(old.encoder, model.encoder),
        new_side_rows=_new_side_rows(old.encoder, model.encoder),
        comparison=comparison,
        refit=settings.refit and comparison is not None,
        unresolved=int(np.count_nonzero(is_new_impression & admission.is_unresolved)),
        resolved=len(rows) - len(admitted),
        earlier_outcomes=admission.orphans.credited,
        waiting_outcomes=admission.orphans.waiting,
    )
    _save(model, [part for part in unresolved if part and part.size], result, settings, new_rows.source)
    return result


def _carry(
    earlier: UnresolvedRows, old: Model, admission: Admission, until: int | None, trains: bool
) -> Carried:
    """Decide what becomes of the old model's unresolved rows. Without training, none is used up."""
    new_moments = admission.logged.marks.moments[admission.wholly_new]
    if until is None or skips_a_period(old.ledger, new_moments):
        return carry(earlier, admission.ledger, until=None)
    return carry(earlier, admission.ledger, until if trains else BEFORE_ALL)


def _fit_config(model: Path) -> dict[str, Any]:
    """Return the config of the model's fit, or an empty one, since a model works without it."""
    try:
        return read_config(model, *MODEL_COMMANDS)
    except UserError:
        return {}


def _check_keys(settings: UpdateSettings, old: Model) -> None:
    """Refuse keys that contradict each other or leave nothing to do, and warn of one that may be missing."""
    if not (settings.train or old.memory or old.encoder.joins.tables):
        raise UserError(
            "train=false only updates a model's memory (its counts and histories) and side tables, and this "
            "model has neither. Leave it out."
        )
    if settings.group:
        raise UserError("group: an update's GAUC is by user. For other groups, run `autoctr evaluate`.")
    if settings.refit and not settings.train:
        raise UserError("refit=true trains on the held-out rows too. Leave out train=false.")
    if settings.dataset.negative_rate is None and old.negative_rate < 1:
        log.warning(
            "The input is assumed to have all its non-clicks. If they were downsampled, set "
            "dataset.negative_rate."
        )


def _with_side_tables(new_rows: NewRows, given: tuple[Join, ...] | None, spec: DatasetSpec) -> Encoder:
    """Return the encoder with its side tables read again, from the `given` files or else from the fit's.

    A file that the user has `given` must exist and continue one of the model's side tables. If a file of the
    fit is gone, its table just stays as it is.
    """
    encoder = new_rows.model.encoder
    for join in spec.joins if given is None else given:
        try:
            paths = find_files(join.path, "dataset.joins")
        except UserError as error:
            if given is not None:
                raise
            log.warning("A side table stays as it is. %s", error)
            continue
        newer = with_newer_side_rows(encoder, SideRows.read(join, paths, encoder.dialect))
        table_pairs = zip(encoder.joins.tables, newer.joins.tables, strict=True)
        matches_no_table = all(before is after for before, after in table_pairs)
        if given is not None and matches_no_table:
            raise UserError(
                f"dataset.joins: {join.path} matches none of the model's side tables, because it lacks the "
                f"key, the time, until or another column of each: {_list_side_tables(encoder)}."
            )
        encoder = newer
    return encoder


def _with_events(encoder: Encoder, given: tuple[EventFile, ...] | None, spec: DatasetSpec) -> Encoder:
    """Return the encoder with the events of the `given` files, or else with those that the fit's have now."""
    joins = encoder.joins
    for entry, file in enumerate(spec.events if given is None else given):
        try:
            paths = find_files(file.path, file.setting)
        except UserError as error:
            if given is not None:
                raise
            log.warning("A table of events stays as it is. %s", error)
            continue
        rows = SideRows.read(file, paths, encoder.dialect)
        joins = with_newer_events(joins, rows, entry if given is None else None)
    return replace(encoder, joins=joins)


def _warn_of_ended_events(encoder: Encoder, fresh: FreshRows) -> None:
    """Warn of each table of events that ends before the rows do, whose windows they would find empty."""
    if not encoder.joins.event_tables:
        return
    remarks = Remarks()
    for chunk in fresh.chunks(encoder):
        remarks |= encoder.joins.stale_notices(chunk)
    for notice in remarks.values():
        log.warning("%s", notice)


def _list_side_tables(encoder: Encoder) -> str:
    """Return the columns and keys of the model's side tables, as in "price, brand on item_id"."""
    tables = [f"{', '.join(table.columns)} on {', '.join(table.link.keys)}" for table in encoder.joins.tables]
    return "; ".join(tables) or "it has none"


def _far_future_rows(fresh: FreshRows) -> np.ndarray:
    """Return a mask [rows] of the rows that are dated far ahead of the rest, and warn if there are any."""
    is_far_ahead = fresh.ahead_of_the_rest()
    if is_far_ahead.any():
        log.warning(
            "%s is dated far ahead of the other rows. Such rows, %d in all, are left out of the model's "
            "counts and histories until later rows catch up with their time.",
            fresh.admission.place(int(is_far_ahead.argmax())),
            is_far_ahead.sum(),
        )
    return is_far_ahead


def _updater(
    settings: UpdateSettings, old: Model, fresh: FreshRows, fit_config: dict[str, Any], spec: DatasetSpec
) -> Updater:
    hardware = Hardware.choose(settings.device, settings.precision, settings.threads)
    return Updater(old, fresh, hardware, settings.seed, _min_count(fit_config, spec), spec.max_values)


def _min_count(fit_config: dict[str, Any], spec: DatasetSpec) -> int:
    """Return how often a new value must occur to get an embedding: the fit's `rare_below`, unless tuned."""
    rare_below = fit_config.get("trainer", {}).get("rare_below")
    if rare_below == "dataset":
        return spec.rare_below
    return rare_below if isinstance(rare_below, int) else NEW_COUNT


def _train(
    updater: Updater, encoder: Encoder, rows: Rows, is_traffic: np.ndarray, refit: bool
) -> tuple[Model, Comparison | None]:
    """Return the trained model and its comparison with the old one, or only count if no row is traffic."""
    if is_traffic.any():
        return updater.train(encoder, rows, is_traffic, refit)
    log.info("No row is a new, resolved impression to train on, so only the counts change.")
    return updater.count_only(encoder, rows), None


def _new_values(before: Encoder, after: Encoder) -> dict[str, int]:
    """Return how many values the vocabularies of each column gained, for the columns that gained any."""
    gained: dict[str, int] = {}
    for old, new in zip(before.categorical, after.categorical, strict=True):
        gained[new.name] = gained.get(new.name, 0) + len(new.values) - len(old.values)
    return {name: count for name, count in gained.items() if count}


def _new_side_rows(before: Encoder, after: Encoder) -> dict[str, int]:
    """Return how many rows each side table gained, for the tables whose length changed."""
    table_pairs = zip(before.joins.tables, after.joins.tables, strict=True)
    gained = {new.link.name: len(new.stored) - len(old.stored) for old, new in table_pairs}
    return {name: count for name, count in gained.items() if count}


def _save(
    model: Model,
    unresolved: list[UnresolvedRows],
    result: UpdateResult,
    settings: UpdateSettings,
    old_folder: Path,
) -> None:
    """Write the new model with its `update.json`, and with the config and stored scores of the old one."""
    summary = {key: value for key, value in plain(result).items() if key != "folder"}
    with new_folder(result.folder, last=MODEL_INDEX) as draft:
        model.save(draft)
        copy_run_files(old_folder, draft)
        (draft / UNRESOLVED_FILE).unlink(missing_ok=True)
        if unresolved:
            UnresolvedRows.join(unresolved).save(draft / UNRESOLVED_FILE)
        formats.UPDATE.write(draft / UPDATE_FILE, {"config": plain(settings)} | summary)
