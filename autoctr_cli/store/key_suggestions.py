"""Guess which columns are the user and the item, for a log whose config names neither."""

import re

from autoctr_cli.data.io.layout import words
from autoctr_cli.features.encoding.encoder import Encoder

_NAMES = {
    "user": r"\b(user|customer|visitor|member|account|client|device|cookie|session|uid)",
    "item": r"\b(item|product|ad|video|movie|sku|creative|article|song|track|app|offer|content)(id)?\b",
}
_FEW_VALUES = 20  # a column with no more is neither a user nor an item


def suggested_keys(encoder: Encoder, item: str | None) -> dict[str, str]:
    """Suggest a user, and an item unless one is given: by their names, or else by their numbers of values."""
    wanted = {key: pattern for key, pattern in _NAMES.items() if not (key == "item" and item)}
    fields = [field for field in encoder.categorical if field.reading.kind == "category"]
    fields.sort(key=lambda field: -len(field.values))
    names = [field.name for field in fields if len(field.values) > _FEW_VALUES and field.name != item]
    by_name = {}
    for key, pattern in wanted.items():
        if name := next((name for name in names if re.search(pattern, words(name))), None):
            by_name[key] = names.pop(names.index(name))
    return {key: by_name.get(key) or names.pop(0) for key in wanted if key in by_name or names}
