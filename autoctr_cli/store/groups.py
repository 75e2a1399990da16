"""The feature groups that `dataset.groups` gives to a data set's columns."""

import logging
from collections.abc import Iterable, Sequence

from autoctr_cli.config.dataset import PROFILE_COLUMNS, DatasetSpec
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.data.io.layout import fold
from autoctr_cli.store.arrays import Store

log = logging.getLogger(__name__)

OTHER = "other"


def stated_groups(spec: DatasetSpec, store: Store, strict: bool) -> dict[str, list[str]]:
    """Each group's features. Those without a group go under `other`, if there are groups at all."""
    features = store.encoder.features
    known = (*spec.drop, *spec.columns, *PROFILE_COLUMNS, *store.summary.notices.dropped)
    unused = set(map(fold, known))
    groups = {}
    for group, names in (spec.groups or {}).items():
        for name in names:
            if not among([name], features) and fold(name) not in unused:
                problem = f"dataset.groups.{group}: {name!r} is not a feature. {suggest(name, features)}"
                if strict:
                    raise UserError(problem)
                log.warning(problem)
        if found := among(names, features):
            groups[group] = found
    grouped = {name for members in groups.values() for name in members}
    if groups and (rest := [name for name in features if name not in grouped]):
        groups[OTHER] = [*groups.get(OTHER, []), *rest]
    return groups


def among(names: Iterable[str], features: Sequence[str]) -> list[str]:
    """The features that have one of these names, whatever its case and spacing."""
    exact = set(names)
    folded = {fold(name) for name in exact - set(features)}
    return [name for name in features if name in exact or fold(name) in folded]
