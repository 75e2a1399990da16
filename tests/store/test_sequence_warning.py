"""The warning about a sequence whose items nothing knows."""

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.checked import parse
from autoctr_cli.store.variants import Variants


@pytest.mark.parametrize(("listed", "warns"), [("n20 n21 n22", False), ("x20 x21 x22", True)])
def test_items_that_only_the_side_table_knows_are_no_reason_to_warn(tmp_path, listed, warns):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": [f"n{number}" for number in range(30)], "genre": list("abc") * 10})
    log = pd.DataFrame({"item": rng.choice(items.item[:10], 400), "read": listed, "click": [0, 1] * 200})
    items.to_csv(tmp_path / "items.csv", index=False)
    log.to_csv(tmp_path / "log.csv", index=False)
    keys = {"path": str(tmp_path / "log.csv"), "label": "click", "sequences": {"read": "item"}}
    keys["joins"] = [{"path": str(tmp_path / "items.csv"), "key": "item"}]
    variants = Variants(parse(DatasetSpec, keys, "dataset"), FeatureSettings(), tmp_path / "cache")
    warnings = variants.open(variants.requested_refresh).summary.notices.warnings
    assert any("Hardly any item" in warning for warning in warnings) == warns
