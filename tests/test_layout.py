"""The layout of the source: packages that stay small, and names that mean one thing."""

import ast
import tomllib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = sorted(path.relative_to(ROOT) for top in ("nnlib", "translator") for path in (ROOT / top).rglob("*.py"))
PACKAGES = {module.parent for module in MODULES}
MOST_MODULES_BESIDE_PACKAGES = 8


def test_a_package_with_sub_packages_has_few_modules():
    crowded = {}
    for package in PACKAGES & {package.parent for package in PACKAGES}:
        names = [module.name for module in MODULES if module.parent == package and module.name != "__init__.py"]
        if len(names) > MOST_MODULES_BESIDE_PACKAGES:
            crowded[str(package)] = names
    assert crowded == {}


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for module in MODULES:
        for node in ast.walk(ast.parse((ROOT / module).read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{module}:{node.lineno}")
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def test_pyproject_lists_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    kept_elsewhere = {name for name, folder in settings["package-dir"].items() if (ROOT / folder).is_dir()}
    folders = {".".join(package.parts) for package in PACKAGES}
    assert sorted(settings["packages"]) == sorted(folders | kept_elsewhere)
