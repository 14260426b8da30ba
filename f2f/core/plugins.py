"""Finding models and detector families by name. A name from a file can reach only what is installed."""

import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any


def installed(package: str, attribute: str, group: str, *, folders_only: bool = False) -> dict[str, Callable[[], Any]]:
    """By name, a function that imports each: `attribute` of the package's modules, and the entry points of `group`."""
    modules = pkgutil.iter_modules(import_module(package).__path__)
    own = [module.name for module in modules if module.ispkg or not folders_only]
    others = {point.name: point.load for point in entry_points(group=group)}
    return others | {name: partial(pkgutil.resolve_name, f"{package}.{name}:{attribute}") for name in own}
