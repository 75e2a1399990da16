"""The baselines that order a request without being trained: the item's live click rate, and the log."""

import numpy as np

from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.rates import KeyRates, rates_in, rates_of
from autoctr_cli.features.layout import NumberColumn
from autoctr_cli.features.position import NO_POSITION
from autoctr_cli.model.calibration import calibrated, order_keeping_calibration
from autoctr_cli.search.baseline_fitter import HELD_OUT, FitAccount, Predictions
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.variants import Variants


def live_rate(variants: Variants, store: Store) -> Predictions:
    """Rank by the item's smoothed click rate, as a memory with the config's `refresh` knew it at each row.

    Each label takes the window, such as a half-life, that orders the validation requests best. `store`
    has the model's rows, and need not have a memory.
    """
    counted = _with_item_rates(variants, store)
    held_out = {split: counted.rows(split) for split in HELD_OUT}
    valid = held_out["valid"]
    chosen = []
    notes = []
    for feature in _item_rates(counted):
        rows = valid.of_label(feature.label)
        windows = counted.encoder.layout.number_positions(
            column for column in feature.columns() if isinstance(column, NumberColumn) and column.is_rate
        )
        rates = valid.features.dense[:, windows][valid.known(feature.label)]
        chosen.append(windows[_best_window(rows, rates)])
        note = f"the item's click rate under refresh={variants.spec.refresh}"
        notes.append(f"{note}, the best of {len(windows)} windows" if len(windows) > 1 else note)
    scores = {split: rows.features.dense[:, chosen] for split, rows in held_out.items()}
    return _predictions(scores, store, notes)


def logged_order(store: Store) -> Predictions:
    """Rank by `dataset.position`, or without one in the order that each request's rows have in the file."""
    labels = len(store.encoder.labels)
    scores = {
        split: -np.log(_logged_places(store.rows(split)))[:, None].repeat(labels, 1) for split in HELD_OUT
    }
    if store.encoder.position:
        note = f"by column {store.encoder.position.column!r}; it gains from position bias, so it is no rival"
    else:
        note = (
            "the order of the file's rows; it may gain from position bias or from sorting, so it is no rival"
        )
    return _predictions(scores, store, [note] * labels)


def _best_window(valid: Rows, rates: np.ndarray) -> int:
    """Return the column of `rates` [rows, windows] with the highest AUC within the requests.

    The first is over all time, and any other must beat it by a standard error. Among few requests, a short
    and noisy window would often win by luck.
    """
    aucs = np.array([valid.ranking(rate).auc for rate in rates.T])
    requests = aucs.shape[1]
    if not requests:
        return 0
    leads = aucs - aucs[0]
    return int(np.argmax(leads.mean(1) - leads.std(1) / np.sqrt(requests)))


def _logged_places(rows: Rows) -> np.ndarray:
    """Return each row's place [rows], counted from 1. Rows without a position share the last."""
    positions = rows.features.positions
    if positions is None:
        assert rows.requests is not None
        return 1.0 + rows.same_within_row(rows.requests.places(np.zeros(len(rows))))
    return np.where(positions == NO_POSITION, positions.max() + 1.0, positions.astype(np.float64))


def _with_item_rates(variants: Variants, store: Store) -> Store:
    """Return a store whose memory counts by item: the model's or the one that it left out, or a new one."""
    if _item_rates(store):
        return store
    requested = variants.open(variants.requested_refresh)
    if _item_rates(requested):
        return requested
    design = variants.design_of(variants.flat)
    assert design.item
    by_item = design.holding(rates_of([(design.item,)], design))
    return variants.with_memory(variants.flat, by_item, "each item's click rate, for a baseline")


def _item_rates(store: Store) -> list[KeyRates]:
    """Return the features of a store's memory that count by item: one for each label, or none."""
    design = store.encoder.derived.memory
    return [feature for feature in rates_in(design) if design and feature.key == (design.item,)]


def _predictions(scores: dict[str, np.ndarray], store: Store, notes: list[str]) -> Predictions:
    """Turn each held-out split's scores [rows, labels] into logits that have the same order."""
    scores_by_label = store.rows("valid").by_label(scores["valid"])
    calibrations = [order_keeping_calibration(rows, label_scores) for rows, label_scores in scores_by_label]
    relevance = {
        split: calibrated(calibrations, scores[split], is_alone=False).astype(np.float32, order="C")
        for split in HELD_OUT
    }
    logits = {split: store.rows(split).as_shown(relevance[split]) for split in HELD_OUT}
    return Predictions(logits, relevance, macs=0, accounts=[FitAccount(note) for note in notes])
