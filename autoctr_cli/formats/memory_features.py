"""How a memory's features were stored when there were only rates and histories, under keys of their own."""

from pathlib import Path
from typing import Any

from autoctr_cli.formats.format import Content


def list_features(content: Content, path: Path) -> Content:
    """Migrate `encoder.json` of version 5, which had the keys, the half-lives and the histories as fields."""
    memory = (content.get("derived") or {}).get("memory")
    if not memory:
        return content
    click_rates = [memory.pop("click_rate"), *memory.pop("other_rates", ())]
    decays = {name: memory.pop(name, []) for name in ("half_lives", "latest_rows")}
    decays["span"] = memory.get("span", 0)
    memory["click_rates"] = click_rates
    memory["features"] = [
        {"family": "rates", "options": {"key": key, "click_rate": click_rate, "label": label, **decays}}
        for key in memory.pop("keys")
        for label, click_rate in enumerate(click_rates)
    ]
    if histories := memory.pop("histories", None):
        options = {"user": histories["user"], "items": histories["columns"], "length": histories["length"]}
        memory["features"].append({"family": "history", "options": options})
        memory["user"] = histories["user"]
    return content


def former_owner(features: list[Content]) -> Any:
    """Return what the checksum of a memory up to version 3 covers in the place of its listed features."""
    rates = [feature["options"] for feature in features if feature["family"] == "rates"]
    histories = [feature["options"] for feature in features if feature["family"] == "history"]
    keys = [options["key"] for options in rates if options["label"] == 0]
    terms = [keys, *(list(map(float, rates[0][name])) for name in ("half_lives", "latest_rows"))]
    if len(rates) > len(keys):
        terms.append([len(rates) // len(keys)])
    slots = sum(2 * (len(options["items"]) + 1) * options["length"] for options in histories)
    return [terms, slots]


def name_families(content: Content, path: Path) -> Content:
    """Migrate a selection of version 1, which listed keys, either all for the memory or all for counts."""
    remembered = content.pop("remembered", False)
    for selected in content["found"]:
        key = selected.pop("key")
        if remembered:
            selected["feature"] = {"family": "rates", "options": {"key": key}}
        else:
            selected["feature"] = {"family": "counts", "options": {"keys": [key]}}
    return content
