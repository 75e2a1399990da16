"""What the contract suite knows of each built-in family. Every module here but `log` and `case` has CASES."""

import importlib
import pkgutil


def all_cases():
    modules = (importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__))
    return [case for module in modules for case in getattr(module, "CASES", ())]
