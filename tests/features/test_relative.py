"""Relative features, and the groups of rows that they are computed over."""

import numpy as np
import pandas as pd
import torch

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.core.requests import ALONE
from autoctr_cli.features.encoding.columns import NumericColumn
from autoctr_cli.features.encoding.encoder import Encoded, Encoder, RequestColumn
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.relative import RelativeNumbers

NAMES = ("of the context", "noise", "telling", "copy of telling", "tied")
ENCODER = Encoder(
    Dialect("click"),
    (Label("click"),),
    tuple(NumericColumn(name, "quantile", (), 0, 1) for name in NAMES),
    (),
    request=RequestColumn("request", size=8),
)


def make_rows(count=2000):
    rng = np.random.default_rng(0)
    requests = rng.integers(0, count // 6, count).astype(np.uint64)  # 0 is ALONE
    telling = rng.normal(size=count)
    tied = rng.integers(3, size=count)
    dense = np.column_stack([requests % 7, rng.normal(size=count), telling, 2 * telling + 0.1 * tied, tied])
    dense[requests == ALONE, 0] = 0
    clicks = (telling + 0.5 * tied + rng.normal(size=count) > 1).astype(np.uint8)
    no_ids = np.empty((count, 0), np.int32)
    return Rows(
        Encoded(dense.astype(np.float32), np.ones(dense.shape, np.uint8), no_ids, requests), clicks[:, None]
    )


def test_the_numbers_that_order_a_request_are_chosen_first_and_a_copy_counts_once():
    state, _ = RelativeNumbers(ENCODER.layout.numbers, 5).fit(ENCODER, make_rows())
    first, *others = (NAMES[place] for place in state.chosen)
    assert first in ("telling", "copy of telling")
    assert others[:2] == ["tied", "noise"]
    assert others[-1] == "of the context"


def test_ranks_shares_and_sizes_are_those_of_pandas():
    encoded = make_rows().take()
    state = RelativeNumbers(ENCODER.layout.numbers, 2).restore(ENCODER, {"chosen": torch.tensor([2, 4])})
    numbers = pd.DataFrame(encoded.dense[:, [2, 4]].astype(float))
    requests = np.where(encoded.requests == ALONE, -1 - np.arange(len(numbers)), encoded.requests)
    sizes = numbers.groupby(requests).transform("size").to_numpy()[:, None]
    ranks = 3.5 * ((numbers.groupby(requests).rank() - 0.5) / sizes - 0.5)
    shares = np.log(np.exp(numbers) / np.exp(numbers).groupby(requests).transform("mean"))
    expected = np.hstack([ranks, shares, np.log(sizes)])
    np.testing.assert_allclose(state(encoded), expected, atol=1e-6)
    assert not state(encoded.alone()).any()

    positions = np.flatnonzero(encoded.requests == 5)
    as_exported = encoded.take(positions)._replace(requests=torch.tensor(True))
    assert torch.equal(state(as_exported), state(encoded)[positions])


def test_a_sample_and_the_pieces_keep_scattered_requests_whole(monkeypatch):
    monkeypatch.setattr("autoctr_cli.features.encoding.rows._PIECE_ROWS", 100)
    rows = make_rows()
    requests = rows.features.requests
    sample = rows.sample(500, np.random.default_rng(0))
    assert 400 < len(sample) < 600
    for positions in (sample.subset, *rows.pieces()):
        named = np.setdiff1d(requests[positions], [ALONE])
        assert np.isin(requests, named).sum() == np.count_nonzero(requests[positions])
    assert (rows.predict(lambda encoded: encoded.dense) == rows.features.dense).all()
