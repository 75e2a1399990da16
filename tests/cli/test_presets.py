"""The three benchmarks from raw file to predictions, on generated rows in their formats."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from autoctr_cli.model.model import Model

ROWS = 300


def criteo(rng):
    counts = [
        np.where(rng.random(ROWS) < 0.2, "", rng.integers(-1, 500, ROWS).astype(str)) for _ in range(13)
    ]
    hashes = [rng.choice(["68fd1e64", "05db9164", "00001e10", ""], ROWS) for _ in range(26)]
    return pd.DataFrame(dict(enumerate([rng.integers(2, size=ROWS), *counts, *hashes])))


def avazu(rng):
    hashed = (
        "site_id site_domain site_category app_id app_domain app_category device_id device_ip device_model"
    )
    return pd.DataFrame(
        {"id": rng.integers(10**19, 2**64, ROWS, np.uint64), "click": rng.integers(2, size=ROWS)}
        | {"hour": 14102100 + rng.integers(24, size=ROWS)}
        | {name: rng.integers(3, size=ROWS) for name in ("C1", "banner_pos")}
        | {name: rng.choice(["1fbe01fe", "85f751fd"], ROWS) for name in hashed.split()}
        | {name: rng.integers(3, size=ROWS) for name in ("device_type", "device_conn_type")}
        | {f"C{number}": rng.integers(-1, 5, ROWS) for number in range(14, 22)}
    )


def kdd(rng):
    table = pd.DataFrame(rng.integers(1, 9, (ROWS, 12)))
    table[0] = rng.choice([0, 0, 1, 3], ROWS)
    table[2] = rng.choice(np.array([4298118681424644510, 13677630321509009335], np.uint64), ROWS)
    return table


TSV = {"sep": "\t", "header": False}


@pytest.mark.parametrize(
    ("generate", "name", "layout", "label", "keys", "columns"),
    [
        (criteo, "train.txt", TSV, 0, [], (13, 26)),
        (avazu, "train.gz", {}, "click", [], (0, 23)),
        (kdd, "training.txt", TSV, 0, [], (3, 8)),
        (kdd, "training.txt", TSV, 0, ["dataset.profile_path=profiles.txt"], (3, 10)),
    ],
)
def test_a_preset_runs_from_its_default_place_to_predictions(
    autoctr, short, small_final_fit, tmp_path, generate, name, layout, label, keys, columns
):
    rng = np.random.default_rng(0)
    folder = tmp_path / "data" / generate.__name__
    folder.mkdir(parents=True)
    generate(rng).to_csv(folder / name, index=False, **layout)
    test = generate(rng)
    test.to_csv(tmp_path / "test.txt", index=False, **layout)
    test.drop(columns=label).to_csv(tmp_path / "unlabelled.txt", index=False, **layout)
    (tmp_path / "profiles.txt").write_text(
        "".join(f"{user}\t{user % 3}\t{user % 6}\n" for user in range(1, 7))
    )
    data = [f"dataset={generate.__name__}", "dataset.test_path=test.txt", *keys]
    autoctr("search", *data, *short, "budget.trials=3", "blocks.types.mlp.units=[32]", "out=run")
    autoctr("final-fit", "run=run", *small_final_fit, "out=model")
    (tmp_path / "profiles.txt").unlink()
    autoctr("predict", "model=model", "input=unlabelled.txt", "output=scores.csv", "threads=1")
    encoder = Model.load(tmp_path / "model").encoder
    assert (len(encoder.numeric), len(encoder.categorical)) == columns
    reported = json.loads((tmp_path / "model/metrics.json").read_text())["test"]["logloss"]
    scores = pd.read_csv(tmp_path / "scores.csv").probability
    assert log_loss(test[label] > 0, scores) == pytest.approx(reported, abs=1e-6)


@pytest.mark.parametrize("preset", ["criteo", "avazu", "kdd"])
def test_missing_data_says_where_to_get_it_and_how_to_point_at_it(autoctr, tmp_path, preset):
    message = autoctr.refusal("search", f"dataset={preset}")
    assert all(part in message for part in (f"data/{preset}/", "https://", "dataset.path="))
    assert not (tmp_path / "runs").exists()
