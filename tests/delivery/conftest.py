"""A log with all that real ones have, and a model of it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

ROWS = 4000


@pytest.fixture(scope="session")
def real_log(shared):
    """As text. The tags and the hour decide the clicks, and `weight` means nothing."""
    rng = np.random.default_rng(0)
    shown = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.sort(rng.integers(21 * 86400, size=ROWS)), "s")
    tags, effects = [rng.choice(12, rng.integers(1, 4), False) for _ in range(ROWS)], np.linspace(-3, 3, 12)
    logits = np.array([effects[each].mean() for each in tags]) + np.where(shown.hour < 12, -1.5, 0.5)
    columns = {
        "request": [f"{n:05d}" for n in range(ROWS)],
        "shown_at": shown.astype(str),
        "tags": ["|".join(map(str, each)) for each in tags],
        "zip": rng.choice(["00501", "02134", "10001", ""], ROWS),
        "ad_id": rng.choice([*map(str, rng.integers(10**18, 2**64, 20, np.uint64)), ""], ROWS),
        "country": rng.choice(["NA", "DE", "FR"], ROWS),
        "mobile": rng.choice(["True", "False"], ROWS),
        "=1+1": rng.choice(["[red]", "${x}", "=2+2", "a,b"], ROWS),
        "price": rng.lognormal(size=ROWS).round(2).astype(str),
        "weight": rng.integers(1, 4, ROWS).astype(str),
        "clicked": np.where(rng.random(ROWS) < expit(logits), "yes", "no"),
    }
    pd.DataFrame(columns).to_csv(shared.folder / "real.csv", index=False)
    return shared.folder / "real.csv"


@pytest.fixture(scope="session")
def real_model(shared, real_log, small_search):
    data = ["dataset=file", f"dataset.path={real_log}", "dataset.label=clicked"]
    keys = ["dataset.time=shown_at", "dataset.weight=weight", "budget.trials=2", "trainer.max_epochs=4"]
    shared("fit", *data, *small_search, *keys, "ensemble=2", "baselines=none", "out=real-model")
    return shared.folder / "real-model"
