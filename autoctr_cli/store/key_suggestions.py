"""Guess which columns are the user and the item, so that they can be suggested for the config."""

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.data.schema.id_names import suggests_a_user, suggests_an_item
from autoctr_cli.features.encoding.encoder import Encoder

_IS_TELLING = {"user": suggests_a_user, "item": suggests_an_item}  # of a name, for each `dataset` key
_FEW_VALUES = 20  # a column with no more values than this is neither a user nor an item


def suggested_keys(encoder: Encoder, spec: DatasetSpec) -> dict[str, str]:
    """Return a likely column for `dataset.user`, and one for `dataset.item` unless the config names it.

    A column with a telling name wins. Otherwise the categories with the most values are taken, the user
    first. That guess is not made in an aggregated log, whose rows sum up many users. A text is never
    suggested. A key is left out of the result if no column remains for it.
    """
    wanted = ["user"] if spec.item else ["user", "item"]
    fields = [field for field in encoder.categorical if field.reading.kind == "category"]
    fields.sort(key=lambda field: -len(field.values))
    candidates = [field.name for field in fields if len(field.values) > _FEW_VALUES]
    candidates = [name for name in candidates if name != spec.item and name not in encoder.texts]
    chosen = {}
    for key in wanted:
        telling = [name for name in candidates if _IS_TELLING[key](name)]
        if telling:
            chosen[key] = telling[0]
            candidates.remove(telling[0])
    for key in wanted:
        if key not in chosen and candidates and not spec.impressions:
            chosen[key] = candidates.pop(0)
    return {key: chosen[key] for key in wanted if key in chosen}
