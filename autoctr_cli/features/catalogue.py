"""The feature families that `features.families` names."""

import dataclasses

from autoctr_cli.config.features import ALL_FAMILIES, FeatureSettings
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.features.base import FAMILIES, BaseFeature, built_in_names, find_family, whole_family
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.row_feature import RowFeature

_KEY = "features.families"


def allowed_families(settings: FeatureSettings) -> list[type[BaseFeature]]:
    """Import the families that the search may use. Under `features=none` there are none.

    Under `features.memory=false`, those that `permits` refuses are left out too.
    """
    names: list[str] = []
    for name in settings.families:
        names += FAMILIES if name == ALL_FAMILIES else built_in_names(name) or [name]
    families = dict.fromkeys(find_family(name, _KEY) for name in names)
    return [family for family in families if permits(settings, family)]


def check_own_families(settings: FeatureSettings) -> None:
    """Refuse an unknown name, and a user's family that lacks something. It imports no built-in family."""
    for name in settings.families:
        if ":" in name:
            _check_own_family(find_family(name, _KEY))
        elif name != ALL_FAMILIES and not built_in_names(name):
            known = FAMILIES if "." in name else dict.fromkeys([ALL_FAMILIES, *map(whole_family, FAMILIES)])
            advice = "A class of your own is written as module:Class."
            raise UserError(f"{_KEY}: {name!r} is unknown. {suggest(name, known)} {advice}")


def permits(settings: FeatureSettings, family: type[BaseFeature]) -> bool:
    """Tell whether `features.derive` and `features.memory` let a model have features of this family.

    `features.memory=false` is how users get a model that an ONNX graph can hold. So it also leaves out the
    built-in features of a row's own cells, unless their family or a text model is asked for by name.
    """
    if not settings.derive or settings.memory is not False:
        return settings.derive
    if issubclass(family, RowFeature):
        named = (key for name in settings.families for key in built_in_names(name) or [name])
        return bool(settings.text_model) or family.family() in named
    return not _needs_memory(family)


def proposes_for_memory(family: type[BaseFeature]) -> bool:
    """Tell whether a family offers the selector features whose state would live in the memory."""
    return issubclass(family, Feature) and _defines(family, "propose")


def _defines(family: type[BaseFeature], method: str) -> bool:
    """Tell whether a family has a method of its own, in the place of the one that `Feature` gives it."""
    return any(method in vars(base) for base in family.__mro__ if base not in Feature.__mro__)


def _needs_memory(family: type[BaseFeature]) -> bool:
    return issubclass(family, Feature) and (family.state_size > 0 or _defines(family, "walk"))


def _check_own_family(family: type[BaseFeature]) -> None:
    """Refuse a user's class that could not be proposed or stored, before any time goes into a search."""
    name = f"{_KEY}: {family.family()}"
    if not issubclass(family, Feature):
        raise UserError(f"{name} must derive from autoctr_cli.plugins.Feature.")
    if not (dataclasses.is_dataclass(family) and vars(family).get("__hash__")):
        raise UserError(f"{name} must be decorated with @dataclass(frozen=True).")
    required = ["propose", "reads"]
    if not _defines(family, "walk"):
        required += ["transform", "observe"] if family.state_size else ["transform"]
    for method in required:
        if not _defines(family, method):
            raise UserError(f"{name} needs a method `{method}`.")
    if not family.state_size and _defines(family, "observe"):
        raise UserError(f"{name} has an `observe` method but no state. Set its `state_size`.")
    if isinstance(family.outputs, str) or not family.outputs:
        raise UserError(f'{name}: `outputs` must list one or more names, as in outputs = ("gap",).')
