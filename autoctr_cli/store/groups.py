"""Resolve `dataset.groups`, the named sets of columns that a network's blocks can take as inputs."""

import logging
from collections.abc import Iterable, Sequence

from autoctr_cli.config.dataset import PROFILE_COLUMNS, DatasetSpec
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.store.arrays import Store

log = logging.getLogger(__name__)

OTHER = "other"  # the group of the features that `dataset.groups` does not list


def stated_groups(spec: DatasetSpec, store: Store, strict: bool) -> dict[str, list[str]]:
    """Return the features of each group of `dataset.groups`, and the remaining ones under OTHER.

    A group without any feature is left out, and if all are, the result is empty. A listed column that was
    dropped is skipped. Any other unknown name is refused if `strict` is set, and otherwise gets a warning.
    """
    features = store.encoder.features
    may_be_unused = (*spec.left_out, *spec.columns, *PROFILE_COLUMNS, *store.summary.notices.dropped)
    excused = set(map(fold_name, may_be_unused))
    groups = {}
    for group, names in (spec.groups or {}).items():
        for name in names:
            if not matching_columns([name], features) and fold_name(name) not in excused:
                problem = f"dataset.groups.{group}: {name!r} is not a feature. {suggest(name, features)}"
                if strict:
                    raise UserError(problem)
                log.warning(problem)
        members = matching_columns(names, features)
        if members:
            groups[group] = members
    grouped = {name for members in groups.values() for name in members}
    ungrouped = [name for name in features if name not in grouped]
    if groups and ungrouped:
        groups[OTHER] = [*groups.get(OTHER, []), *ungrouped]
    return groups


def matching_columns(names: Iterable[str], features: Sequence[str]) -> list[str]:
    """Return those of the `features` that the user's `names` refer to, in the order of the features.

    A name that matches no feature exactly is matched whatever its case and spacing.

    >>> matching_columns(["price", "SITE", "absent"], ["site", "device", "price"])
    ['site', 'price']
    """
    exact = set(names)
    folded = {fold_name(name) for name in exact - set(features)}
    return [name for name in features if name in exact or fold_name(name) in folded]
