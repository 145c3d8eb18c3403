"""The reference pages that are made from the code. Each module here that has a `page()` gives the page of its name."""

import pkgutil
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "docs/reference"


def pages() -> dict[Path, str]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if each.name != "__main__"]
    modules = {name: import_module(f"{__name__}.{name}") for name in names}
    return {FOLDER / f"{name}.md": module.page() for name, module in modules.items() if hasattr(module, "page")}
