"""A user's latest clicked items and latest other items."""

from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.features.families.history import History
from autoctr_cli.features.layout import AGE_BINS
from family_cases.case import Case


def naive(feature, row, seen):
    ids = seen.encoder.categorical[seen.encoder.category("item")].index
    columns = []
    for is_click in (True, False):
        rows = [other for other in seen.rows(user=row.user) if seen.is_click(other) == is_click]
        entries = sorted([(other.time, ids.get(other.item, UNKNOWN)) for other in rows], reverse=True)
        entries = entries[: feature.length]
        padding = feature.length - len(entries)
        columns += [item for _, item in entries] + [MISSING] * padding
        columns += [min(int(seen.horizon - time).bit_length(), AGE_BINS - 1) for time, _ in entries]
        columns += [0] * padding
    return columns


CASES = [Case("history", "history", lambda design, encoder: History("user", ("item",), 3, spare=9), naive)]
