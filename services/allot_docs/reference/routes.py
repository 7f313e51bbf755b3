"""Writes the reference of the REST API from its OpenAPI description."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import cast

from pydantic.json_schema import PydanticJsonSchemaWarning

from allot_api.app import create_app
from allot_api.context import Context
from allot_docs.reference.tables import FieldTables, Schema, is_model, prose, table


def markdown() -> str:
    # Pydantic warns that it leaves the defaults of sizes out. The reference of settings has them.
    with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):
        api = create_app(cast(Context, _NoServices())).openapi()
    definitions = api["components"]["schemas"]
    models = {name: name for name, schema in definitions.items() if is_model(schema)}
    tables, by_tag = FieldTables(definitions, models), defaultdict(list)
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            by_tag[operation["tags"][0]].append(f"### {method.upper()} {path}\n\n{_describe(operation, tables)}")
    routes = "".join(f"## Routes: {tag}\n\n{''.join(sections)}" for tag, sections in by_tag.items())
    bodies = "".join(tables.section(3, name, definitions[name]) for name in models)
    return f"{prose(api['info']['description'])}\n\n{routes}## Bodies\n\n{bodies}"


class _NoServices:
    """Stands in for the database and the other services, which only a request would use."""

    def __getattr__(self, name: str) -> None:
        return None


def _describe(operation: Schema, tables: FieldTables) -> str:
    parameters = (
        [f"`{each['name']}`", each["in"], tables.values(each["schema"]), prose(each.get("description"))]
        for each in operation.get("parameters", ())
    )
    about = f"{prose(operation.get('description'))}\n\n{' '.join(_bodies(operation, tables))}\n\n"
    return about + table(("parameter", "in", "values", "meaning"), parameters)


def _bodies(operation: Schema, tables: FieldTables) -> Iterator[str]:
    messages = {"The request's body is": operation.get("requestBody", {})}
    for status, answer in operation["responses"].items():
        if status.startswith("2"):
            messages[f"The answer is {status}, with"] = answer
    for words, message in messages.items():
        if schema := message.get("content", {}).get("application/json", {}).get("schema"):
            yield f"{words}: {tables.values(schema)}."
