"""List what the config uses each column for, and refuse a second use of one that `rank` is not given."""

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import fold_name

# The `dataset` keys that each name one column.
SINGLE_COLUMN_KEYS = ("time", "user", "item", "request", "position", "weight", "impressions")


def column_uses(spec: DatasetSpec) -> dict[str, set[str]]:
    """Return the folded names of the columns that each `dataset` key gives a use. `drop` gives none."""
    names_by_key = {
        "label": spec.label_names,
        **{key: [getattr(spec, key)] for key in SINGLE_COLUMN_KEYS if getattr(spec, key)},
        **{key: getattr(spec, key) for key in (*ROLE_KEYS, "outcome_columns")},
        "sequences": [*spec.sequences, *spec.sequences.values()],
        "crosses": [name for pair in spec.crosses for name in pair],
        "keys": [name for key in spec.keys for name in key],
        "joins": [name for join in spec.side_tables for name in join.key],
        "events": [name for file in spec.events for name in file.key],
    }
    return {key: set(map(fold_name, names)) for key, names in names_by_key.items()}


def refuse_second_uses(spec: DatasetSpec) -> None:
    """Refuse any other use of the request, the position or an outcome column, since `rank` is given none."""
    uses = column_uses(spec)
    for column in spec.outcome_columns:
        for other_key, names in uses.items():
            if other_key != "outcome_columns" and fold_name(column) in names:
                raise UserError(
                    f"Column {column!r} is in dataset.outcome_columns, so it is not known when its row is "
                    f"scored, and cannot be in dataset.{other_key} too. Remove it from one of them."
                )
    for key in ("request", "position"):
        column = getattr(spec, key)
        for other_key, names in uses.items():
            if not column or other_key == key or fold_name(column) not in names:
                continue
            if other_key == "label":
                raise UserError(f"The label {column!r} cannot be in dataset.{key}.")
            cure = f"Remove it from dataset.{other_key}, or leave out dataset.{key}."
            if other_key == "joins":
                cure = f"Merge that side table into the log's own files, or leave out dataset.{key}."
            raise UserError(
                f"Column {column!r} is dataset.{key}, so it cannot be in dataset.{other_key} too: the model "
                f"would need it, and `rank` is not given it. {cure}"
            )
