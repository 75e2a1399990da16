"""The selector, given every family, finds what each family's case has planted, and nothing in noise."""

import functools
from dataclasses import dataclass

import numpy as np
import pytest
from family_cases import all_cases
from family_cases.log import LAG, Log, Seen, without_outcomes

from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.features.base import FAMILIES, find_family
from autoctr_cli.features.catalogue import allowed_families, proposes_for_memory
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection import select_features
from autoctr_cli.store.variants import Variants

PLANTED = [case for case in all_cases() if case.planted]
EVERY_FAMILY = allowed_families(FeatureSettings())
LEVEL = -0.5


@dataclass
class HeldOut:
    """A log's validation rows, as they are written and as the selector has them."""

    log: Log
    rows: list
    sample: Sample

    @classmethod
    def of(cls, log, folder, **keys):
        variants = Variants(log.write(folder, f"{LAG}s", **keys), FeatureSettings(), folder)
        store = variants.open(None)
        parts = [(store.rows("train"), store.rows("valid"))]
        sample = Sample.of_held_out(store.encoder, parts, variants.design_of(store), variants.cells)
        # A feature's values do not depend on the logits, so all the selections of one log can share them.
        object.__setattr__(sample, "from_memory", functools.cache(sample.from_memory))
        return cls(log, log.rows[log.splits["valid"]], sample)

    def select(self, logits):
        return select_features(self.sample, np.asarray(logits, np.float32), EVERY_FAMILY)


def signals(row, seen):
    asked = without_outcomes(row)
    return [case.planted(asked, seen) for case in PLANTED]


@pytest.fixture(scope="module")
def planted_log(tmp_path_factory):
    """A log with every case's signal, and each signal's part [validation rows, cases] of the logits."""
    log = Log(requests=3000, users=150, items=24, logit=lambda row, seen: LEVEL + sum(signals(row, seen)))
    held_out = HeldOut.of(log, tmp_path_factory.mktemp("planted"))
    return held_out, np.array([signals(row, Seen(log, row.time - LAG)) for row in held_out.rows])


def test_every_family_that_proposes_has_a_planted_signal():
    proposing = {name for name in FAMILIES if proposes_for_memory(find_family(name, name))}
    # That one needs a different text in each row, so test_text_model.py plants its signal.
    assert {case.family for case in PLANTED} == proposing - {"text.components"}


@pytest.mark.parametrize("case", PLANTED, ids=lambda case: case.name)
def test_the_one_signal_that_a_model_lacks_is_found_in_its_family(planted_log, case, tmp_path):
    held_out, parts = planted_log
    if case.moves_whole_requests:
        held_out = HeldOut.of(held_out.log, tmp_path, request=None, infer_requests=False, drop=("request",))
    selection = held_out.select(LEVEL + parts.sum(1) - parts[:, PLANTED.index(case)])
    assert case.family in [feature.family() for feature in selection.features[:2]], selection.describe()


def test_nothing_is_found_where_the_model_knows_every_signal(planted_log):
    held_out, parts = planted_log
    assert held_out.select(LEVEL + parts.sum(1)).found == ()


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_taken_from_noise_with_or_without_requests(tmp_path, seed):
    keys = {"request": None, "infer_requests": False, "drop": ("request",)} if seed % 2 else {}
    log = Log(requests=500, users=25, items=24, seed=seed, logit=lambda row, seen: LEVEL)
    held_out = HeldOut.of(log, tmp_path, **keys)
    assert held_out.sample.schema.has_requests != bool(keys)
    selection = held_out.select(np.full(len(held_out.rows), LEVEL))
    assert selection.tested > 30
    assert selection.found == ()


def test_what_only_moves_whole_requests_is_found_only_in_a_log_without_requests(tmp_path):
    def mood_of_the_user(row, seen):
        return 1.5 * (int((row.user or "u0")[1:]) % 3 - 1)

    log = Log(requests=500, users=25, items=24, logit=mood_of_the_user)
    as_requests = HeldOut.of(log, tmp_path / "requests")
    as_rows = HeldOut.of(log, tmp_path / "rows", request=None, infer_requests=False, drop=("request",))
    logits = np.zeros(len(as_rows.rows))
    assert as_requests.select(logits).found == ()
    assert "user" in as_rows.select(logits).features[0].reads().key
