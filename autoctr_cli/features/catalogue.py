"""The feature families that `features.families` names."""

import dataclasses

from autoctr_cli.config.dataset import ALL_FAMILIES, FeatureSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.base import FAMILIES, BaseFeature, find_family
from autoctr_cli.features.feature import Feature

_KEY = "features.families"


def allowed_families(settings: FeatureSettings) -> list[type[BaseFeature]]:
    """Import and check the families that the search may use. Under `features=none` there are none.

    Under `features.memory=false`, a family that learns from earlier rows is left out too.
    """
    names: list[str] = []
    for name in settings.families:
        names += FAMILIES if name == ALL_FAMILIES else [name]
    families = list(dict.fromkeys(find_family(name, _KEY) for name in names))
    for family in families:
        if family.family() not in FAMILIES:
            _check_own_family(family)
    if not settings.derive:
        return []
    return [family for family in families if settings.memory is not False or not _needs_memory(family)]


def _needs_memory(family: type[BaseFeature]) -> bool:
    return issubclass(family, Feature) and (family.state_size > 0 or family.walk is not Feature.walk)


def _check_own_family(family: type[BaseFeature]) -> None:
    """Refuse a user's class that could not be proposed or stored, before any time goes into a search."""
    name = f"{_KEY}: {family.family()}"
    if not issubclass(family, Feature):
        raise UserError(f"{name} must derive from autoctr_cli.plugins.Feature.")
    if not (dataclasses.is_dataclass(family) and vars(family).get("__hash__")):
        raise UserError(f"{name} must be decorated with @dataclass(frozen=True).")
    required = ["propose", "reads"]
    if family.walk is Feature.walk:
        required += ["transform", "observe"] if family.state_size else ["transform"]
    own_classes = [base for base in family.__mro__ if base not in Feature.__mro__]
    for method in required:
        if not any(method in vars(base) for base in own_classes):
            raise UserError(f"{name} needs a method `{method}`.")
    if not family.state_size and family.observe is not Feature.observe:
        raise UserError(f"{name} has an `observe` method but no state. Set its `state_size`.")
    if isinstance(family.outputs, str) or not family.outputs:
        raise UserError(f'{name}: `outputs` must list one or more names, as in outputs = ("gap",).')
