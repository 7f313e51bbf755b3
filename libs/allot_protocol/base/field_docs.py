"""Puts the docstring that follows each field of a class into its JSON schema, and so into the reference.

Pydantic's `use_attribute_docstrings` reads them as the class is made, which takes a third of a service's time to start.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any


def describe_fields(schema: dict[str, Any], owner: type, json_name: Callable[[str], str]) -> None:
    """Adds a description to each property that has none, from the class or the nearest base that documents it."""
    properties = schema.get("properties", {})
    for base in owner.__mro__:
        for name, docstring in _docstrings_in(base.__module__).get(base.__name__, {}).items():
            if json_name(name) in properties:
                properties[json_name(name)].setdefault("description", docstring)


@functools.cache
def _docstrings_in(module: str) -> dict[str, dict[str, str]]:
    """Returns the docstrings of the fields of each class in one of Allot's modules."""
    import ast
    import inspect
    from itertools import pairwise

    found: dict[str, dict[str, str]] = {}
    for defined in ast.parse(inspect.getsource(sys.modules[module])).body if module.startswith("allot") else []:
        for statements in pairwise(defined.body) if isinstance(defined, ast.ClassDef) else []:
            match defined, *statements:
                case ast.ClassDef(owner), ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(docstring))):
                    found.setdefault(owner, {})[field] = inspect.cleandoc(docstring)
    return found
