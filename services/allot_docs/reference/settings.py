"""Writes the reference of site.yaml, with a table for each section."""

import ast
import inspect
import itertools

from allot_core.api.model import Policy
from allot_core.api.units import formatting
from allot_docs.reference.tables import FieldTables, Schema, is_model, references, schema_of
from allot_protocol.settings.site import PolicySettings, SiteFile


def markdown() -> str:
    site = schema_of(SiteFile)
    definitions = site["$defs"]
    _describe_policy(definitions[PolicySettings.__name__]["properties"])
    paths: dict[str, str] = {}
    _find_sections(site, "", definitions, paths)
    tables = FieldTables(definitions, paths)
    sections = (tables.section(2 + path.count("."), path, definitions[name]) for name, path in paths.items())
    return tables.section(2, "The top level", site) + "".join(sections)


def _find_sections(model: Schema, prefix: str, definitions: dict[str, Schema], paths: dict[str, str]) -> None:
    """Adds each model below this one to `paths`, under the first place in the file at which it stands."""
    for key, field in model["properties"].items():
        for name in references(field):
            if is_model(definitions[name]) and name not in paths:
                paths[name] = prefix + key
                _find_sections(definitions[name], f"{prefix}{key}.", definitions, paths)


def _describe_policy(settings: dict[str, Schema]) -> None:
    """Adds the defaults and docstrings, which the core's `Policy` has and the model derived from it lacks."""
    (declaration,) = ast.parse(inspect.getsource(Policy)).body
    for pair in itertools.pairwise(ast.iter_child_nodes(declaration)):
        match pair:
            case ast.AnnAssign(ast.Name(name), annotation), ast.Expr(ast.Constant(str(docstring))):
                default = getattr(Policy(), name)
                written = formatting.duration(default) if ast.unparse(annotation) == "Millis" else default
                settings[name] |= {"description": docstring, "default": written}
