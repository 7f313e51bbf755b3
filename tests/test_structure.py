"""What the contracts of import-linter do not hold: the size of folders, docstrings, and circles of imports."""

import ast
import graphlib
from collections import Counter

import grimp

from tests.harness import REPOSITORY

PACKAGES = [path.parent for top in ("libs", "services") for path in REPOSITORY.glob(f"{top}/*/__init__.py")]
MODULES = [path for package in PACKAGES for path in package.rglob("*.py") if "migrations" not in path.parts]


def test_no_folder_holds_more_than_18_modules():
    sizes = Counter(path.parent for path in MODULES if path.name != "__init__.py")
    assert len(sizes) > len(PACKAGES) > 10
    assert {folder: size for folder, size in sizes.items() if size > 18} == {}


def test_every_module_says_what_it_is_for():
    assert [path for path in MODULES if not ast.get_docstring(ast.parse(path.read_text()))] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(*(package.name for package in PACKAGES), cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) >= len(MODULES)
