"""The migrations of a run's `manifest.json`."""

import json
import re
from pathlib import Path
from typing import Any

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Content
from autoctr_cli.formats.settings import RULES, read_config_as_written, upgrade_config

_CATEGORY = {"kind": "category"}
# The `dataset` keys that a fingerprint of version 1 covered. It left out those that had these values.
_FINGERPRINTED: Content = {
    "generate": None,
    "label": "label",
    "label_is_count": False,
    "positive": None,
    "label_weights": {},
    "follows": {},
    "joins": [],
    "numeric": [],
    "categorical": [],
    "multi_valued": [],
    "timestamps": [],
    "sequences": {},
    "drop": [],
    "infer_roles": True,
    "time": None,
    "weight": None,
    "columns": [],
    "separator": None,
    "encoding": "utf-8",
    "day_first": None,
    "list_separator": "|",
    "list_separators": {},
    "multiline": False,
    "max_items": 32,
    "transform": "quantile",
    "max_values": 2_000_000,
    "split_seed": 0,
}


def record_data(content: Content, path: Path) -> Content:
    """Version 1 relied on `dataset.rules` to infer the same roles again, and so the same fingerprint.

    Version 2 records the roles, and a checksum of the files. It also has the keys that version 1 added
    over time.
    """
    content.setdefault("started_in", ".")
    if content.get("command") == "search":
        content = {"cost_model": None, "space": {}, "folded": False} | content
    if search := content.get("search"):
        search["config"] = upgrade_config(search["config"])
    data = content.get("data")
    if content.get("command") == "transfer" or not isinstance(data, dict) or "fingerprint" not in data:
        return content
    try:
        config = read_config_as_written(path.parent)
    except UserError:  # a model works without its config, and a command that needs one says so
        config = {}
    dataset = config.get("dataset") or {}
    data["source"] = _source(data["fingerprint"], dataset)
    data["roles"] = None
    if "features" in data:
        cached = Path(str(config.get("cache"))) / f"data-v1-{data['fingerprint']}"
        data["roles"] = _roles(data["features"], dataset, _stored_readings(path.parent, cached))
    data.setdefault("features", {role: [role] * data.get(role, 1) for role in ("numeric", "categorical")})
    data.setdefault("digests", {"valid": None, "test": None})
    data["memory"] = bool(data["features"].get("recalled"))
    return content


def _source(fingerprint: str, dataset: Content) -> Content:
    """The fingerprint began with a checksum of the files, in which the settings acted as a salt."""
    salt = {key: dataset[key] for key, usual in _FINGERPRINTED.items() if dataset.get(key, usual) != usual}
    if "joins" in salt:
        salt["joins"] = [join | {"path": Path(join["path"]).name} for join in salt["joins"]]
    partitions = re.search(r"-p([0-9a-f]+)", fingerprint)
    return {
        "checksum": fingerprint.partition("-")[0],
        "salt": salt,
        "partitions": partitions[1] if partitions else None,
    }


def _roles(features: Content, dataset: Content, readings: dict[str, list[Content]]) -> Content:
    """The manifest named each field's column, but not whether it read a value, a list or a time.

    An encoder of the run knows. Without one, rules 1 inferred neither lists nor times, and under the other
    rules the reading is left to inference.
    """
    stated = {name.casefold() for key in ("multi_valued", "timestamps") for name in dataset.get(key, ())}
    only_categories = dataset.get(RULES, 1) == 1
    fields: list[Any] = []
    for name in dict.fromkeys(features["categorical"]):
        if name in readings:
            fields += [[name, reading] for reading in readings[name]]
        elif only_categories and name.casefold() not in stated and name != dataset.get("time"):
            fields.append([name, _CATEGORY])
        else:
            fields.append([name, None])
    return {"numeric": features["numeric"], "fields": fields}


def _stored_readings(run: Path, cached: Path) -> dict[str, list[Content]]:
    """Return how each column's fields are read, by the encoder of the run's cache, its model or its fit."""
    fit = [run.parent] if run.name == "search" else []
    for folder in (cached, run, *fit):
        readings: dict[str, list[Content]] = {}
        try:
            for field in json.loads((folder / "encoder.json").read_bytes())["fields"]:
                readings.setdefault(field["name"], []).append(field.get("reading", _CATEGORY))
        except (OSError, ValueError, KeyError):
            continue
        return readings
    return {}
