"""An encoder of format 4 reads the values that it was fitted on as it did."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from autoctr_cli import formats


def upgraded(folder, numeric=(), vocabularies=()):
    vocabularies = dict(vocabularies)
    values = pa.array([value for known in vocabularies.values() for value in known], pa.string())
    pyarrow.parquet.write_table(pa.table({"value": values}), folder / "vocabulary.parquet")
    content = {
        "format": 4,
        "dialect": {"label": "clicked", "common_spellings": True},
        "numeric": list(numeric),
        "fields": [{"name": name, "values": len(known)} for name, known in vocabularies.items()],
    }
    return formats.ENCODER.upgraded(content, folder / "encoder.json")


def test_a_float32_edge_keeps_its_price_in_its_bin(tmp_path):
    below, above = float(np.float32(9.99)), float(np.float32(10.1))
    edges = [0.3, 2.0, below, above]
    (column,) = upgraded(tmp_path, [{"name": "price", "edges": edges}])["numeric"]
    assert below < 9.99 < 10.1 < above
    assert column["cuts"] == [0.3, 2.0, 9.99, above]


def test_only_columns_that_learnt_such_keys_keep_padding_exponents_and_braces(tmp_path):
    vocabularies = {"ad": ["7", "2.0000012E7"], "site": ["tv\0"], "tags": ["{a", "b}"], "user": ["u1", "u2"]}
    assert upgraded(tmp_path, vocabularies=vocabularies)["dialect"]["literal"] == ["ad", "site", "tags"]
