"""The parts of the OpenAPI document that FastAPI cannot see: hand-read bodies and the key."""

from fastapi import FastAPI
from pydantic import TypeAdapter

from bsiwatch_service.alerts.schemas import Feedback, HookCall
from bsiwatch_service.http.guard import Problem
from bsiwatch_service.patients.schemas import Events, EventsToScore

DESCRIPTION = """Early warning of bloodstream infection in ICU patients.

Each score names the `outcome` that its model predicts. A low risk never rules out infection.
This is not a cleared medical device."""

_EXAMPLE = {
    "events": [
        {
            "type": "admission",
            "patient": "p1",
            "stay": "s1",
            "time": "2026-03-02T08:00:00Z",
            "birth_date": "1958-03-14",
            "sex": "female",
        },
        *(
            {
                "type": "observation",
                "patient": "p1",
                "variable": variable,
                "value": value,
                "unit": unit,
                "time": "2026-03-02T08:10:00Z",
            }
            for variable, value, unit in [
                ("heart_rate", 118, "/min"),
                ("map", 61, "mm[Hg]"),
                ("temperature", 39.1, "Cel"),
            ]
        ),
    ]
}


def complete_openapi(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, object]:
        document = generate()
        components = document["components"]
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for body in (Events, EventsToScore, HookCall, Feedback, Problem):
            schema = TypeAdapter(body).json_schema(ref_template="#/components/schemas/{model}")
            components["schemas"].update(schema.pop("$defs", {}))
            examples = {"examples": [_EXAMPLE]} if body in (Events, EventsToScore) else {}
            components["schemas"][body.__name__] = schema | examples
        return document

    app.openapi = openapi  # type: ignore[method-assign]
