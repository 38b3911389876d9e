"""The parts of the OpenAPI document that FastAPI cannot see: hand-read bodies and the key."""

from collections.abc import Mapping

from fastapi import FastAPI
from pydantic import TypeAdapter

from bsiwatch_service.http.responses import Problem

DESCRIPTION = """Early warning of bloodstream infection in ICU patients.

Each score names the `outcome` that its model predicts. A low risk never rules out infection.
This is not a cleared medical device."""


def complete_openapi(app: FastAPI, bodies: Mapping[str, type]) -> None:
    """Add the schemas of `bodies`, by the names that `route_options` was given."""
    generate = app.openapi

    def openapi() -> dict[str, object]:
        document = generate()
        components = document["components"]
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for name, body in {**bodies, "Problem": Problem}.items():
            schema = TypeAdapter(body).json_schema(ref_template="#/components/schemas/{model}")
            components["schemas"].update(schema.pop("$defs", {}))
            components["schemas"][name] = schema
        return document

    app.openapi = openapi  # type: ignore[method-assign]
