"""The leaderboard and the history, which are kept up record by record, against a rescan of all records."""

import itertools
import statistics
from dataclasses import replace

import numpy as np
import pytest

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.search.history import History
from autoctr_cli.search.trial import JOURNAL_FILES, Record, Trial


def random_records(seed):
    rng, ids = np.random.default_rng(seed), {}
    for number in range(60):
        stage = rng.choice(["tune", "search", "refine", "reseed"], p=[0.2, 0.1, 0.3, 0.4]).item()
        free = [n for n in range(99) if n not in ids.setdefault(JOURNAL_FILES[stage], [])]
        ids[JOURNAL_FILES[stage]].append(free[rng.integers(2)])  # workers end out of order
        candidate = deepfm(1, int(rng.integers(1, 5))), Recipe(epochs=int(rng.integers(1, 4)))
        scored = Outcome("ok", float(rng.integers(4) / 4), stopped=bool(rng.random() < 0.15))
        outcome = Outcome("failed") if rng.random() < 0.3 else scored
        yield Record(Trial(ids[JOURNAL_FILES[stage]][-1], stage, *candidate, 0), outcome, number)


def rescanned(records):
    ok = [r for r in records if r.outcome.status == "ok"]
    searched = {r.trial.architecture for r in ok if r.trial.stage == "search"}
    losses = {}
    for record in ok:
        if not record.outcome.stopped and (record.trial.architecture in searched or not searched):
            losses.setdefault(record.trial.candidate, []).append(record.outcome.valid_logloss)
    failed = [r.trial.candidate for r in records if r not in ok and r.trial.stage == "reseed"]
    ranked = sorted(losses, key=lambda each: (failed.count(each) > 1, statistics.fmean(losses[each])))
    return [c for n, c in enumerate(ranked) if sum(k.architecture == c.architecture for k in ranked[:n]) < 2]


@pytest.mark.parametrize("seed", range(5))
def test_the_leaders_and_the_free_ids_are_those_of_a_rescan(seed):
    history = History()
    for record in random_records(seed):
        history.add(record)
        assert [each.candidate for each in history.leaderboard.leaders()] == rescanned(history.records)
        used = {r.trial.id for r in history.records if r.trial.stage in ("tune", "refine")}
        first, second = itertools.islice((n for n in itertools.count() if n not in used), 2)
        assert history.free_id("recipes.jsonl", []) == first
        assert history.free_id("recipes.jsonl", [replace(record.trial, id=first, stage="refine")]) == second
