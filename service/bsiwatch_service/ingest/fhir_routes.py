"""FHIR R4: resources in, and a score out as a RiskAssessment. Errors are OperationOutcomes."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Query
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.events import Patient
from bsiwatch.formats.fhir.document import Document, Entry, literal
from bsiwatch.formats.fhir.reading import identifiers_of
from bsiwatch.formats.fhir.resources import TYPES
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.translation import Note, Refusal
from bsiwatch_service.auth.principals import Role
from bsiwatch_service.errors import NotFound, RequestError
from bsiwatch_service.http.bodies import BodyReader
from bsiwatch_service.http.dependencies import Injected, get_service
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.ingest import fhir_responses as answers
from bsiwatch_service.ingest.dead_letters import RawMessage
from bsiwatch_service.ingest.json_routes import channel_of
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.patients.lookup import PatientLookup
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.site_map.current import CurrentSite
from bsiwatch_service.store.clock import wall_time

MEDIA_TYPE = "application/fhir+json"
_STARTED = wall_time()


class _NotJson(RequestError):
    status = 415


class _FhirRoute(GuardedRoute):
    @staticmethod
    def failure(request: Request, error: RequestError) -> Response:
        return _respond(answers.failure(error.status, str(error)), error.status)


def _respond(resource: answers.Resource, status: int = 200) -> Response:
    return JsonResponse(resource, status, MEDIA_TYPE)


def _fhir_options(role: Role, *errors: int, has_body: bool = False) -> dict[str, Any]:
    options = route_options(role, *errors)
    content = {MEDIA_TYPE: {"schema": {"type": "object"}}}
    options["responses"] = {
        status: {
            "description": f"{response['description']}: an OperationOutcome",
            "content": content,
        }
        for status, response in options["responses"].items()
    } | {200: {"description": "A FHIR R4 resource", "content": content}}
    if has_body:
        lines = {"application/fhir+ndjson": {"schema": {"type": "string"}}}
        options["openapi_extra"]["requestBody"] = {"required": True, "content": content | lines}
    return options | {"response_class": Response}


router = APIRouter(route_class=_FhirRoute, tags=["FHIR"])
_INGEST_ERRORS = (400, 413, 415, 422)


@router.post("/fhir", **_fhir_options("ingest", *_INGEST_ERRORS, has_body=True))
async def post_fhir(request: Request) -> Response:
    """Store a resource, a Bundle or NDJSON durably. A transaction is all or nothing."""
    return await _ingest(request, None)


# Each type has its own path, so that `create_app` can dispatch it without the router.
for _path in ("", *TYPES, "Bundle"):
    _options = _fhir_options("ingest", *_INGEST_ERRORS, has_body=True)
    router.add_api_route(
        f"/fhir/{_path}", post_fhir, methods=["POST"], include_in_schema=False, **_options
    )


@router.post("/fhir/{type}", **_fhir_options("ingest", 404, *_INGEST_ERRORS, has_body=True))
async def create_resource(request: Request, kind: Annotated[str, Path(alias="type")]) -> Response:
    """Store a Patient, Encounter, Observation or DiagnosticReport. One with no id is given one."""
    _check_type(kind)
    return await _ingest(request, None)


@router.put("/fhir/{type}/{id}", **_fhir_options("ingest", 404, *_INGEST_ERRORS, has_body=True))
async def update_resource(
    request: Request,
    kind: Annotated[str, Path(alias="type")],
    name: Annotated[str, Path(alias="id")],
) -> Response:
    """Store a resource, or a new version of one."""
    _check_type(kind)
    return await _ingest(request, f"{kind}/{name}")


@router.put("/fhir/{type}", **_fhir_options("ingest", 404, *_INGEST_ERRORS, has_body=True))
async def update_by_identifier(
    request: Request, kind: Annotated[str, Path(alias="type")], identifier: str
) -> Response:
    """Store a version of the resource with this `system|value`."""
    _check_type(kind)
    return await _ingest(request, f"{kind}?identifier={quote(identifier[:400])}")


@router.get("/fhir/metadata", **_fhir_options("public"))
async def get_capabilities() -> Response:
    """The CapabilityStatement."""
    return _respond(answers.capabilities(_STARTED))


@router.get("/fhir/RiskAssessment", **_fhir_options("clinician", 400, 422))
async def search_risk(
    request: Request,
    caller: Caller,
    site: Injected[CurrentSite],
    lookup: Injected[PatientLookup],
    scorer: Injected[PatientScorer],
    patient: Annotated[str | None, Query(description="A Patient's id")] = None,
    subject: Annotated[str | None, Query(description="The same")] = None,
    identifier: Annotated[
        str | None, Query(alias="patient:identifier", description="`system|value`")
    ] = None,
) -> Response:
    """A patient's score now, in a Bundle. It is empty if the patient is not known."""
    query = request.query_params
    others = ("subject:identifier", "patient.identifier", "subject.identifier")
    identifier = identifier or next(filter(None, map(query.get, others)), None)
    known_as, reference = _subject(Directory(site.map), patient or subject, identifier)
    try:
        snapshot = await lookup.find(caller, "risk_assessment", known_as)
    except NotFound:
        return _respond(answers.search_result([]))
    score = scorer.score_now(snapshot)
    return _respond(answers.search_result([answers.risk_assessment(score, reference, site.words)]))


@router.api_route(
    "/fhir/{rest:path}",
    methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
    include_in_schema=False,
    **_fhir_options("public"),
)
async def refuse_the_rest() -> Response:
    raise NotFound("this server does not do that: see /fhir/metadata")


def _subject(
    directory: Directory, name: str | None, token: str | None
) -> tuple[Patient, answers.Resource]:
    try:
        if name and not token:
            target = literal(name if "/" in name else f"Patient/{name}")
            if target and target[1] == "Patient":
                reference = "/".join(filter(None, target))
                return directory.fhir_patient(target[2], target[0], None), {"reference": reference}
        elif token and not name:
            system, _, value = token.rpartition("|")
            named = identifiers_of([{"system": system, "value": value}])
            identifier = {"value": value} | ({"system": system} if system else {})
            return directory.patient(named, None), {"type": "Patient", "identifier": identifier}
    except Refusal as refusal:
        raise RequestError(refusal.code) from None
    raise RequestError("name one patient: ?patient=ID or ?patient:identifier=SYSTEM|VALUE")


def _check_type(kind: str) -> None:
    if kind not in TYPES:
        raise NotFound(f"the types that are taken are {', '.join(TYPES)}")


async def _ingest(request: Request, url: str | None) -> Response:
    messages = get_service(request, MessageService)
    declared = request.headers.get("content-type", "")
    if "xml" in declared:
        raise _NotJson(f"only JSON is taken: send {MEDIA_TYPE}")

    async def store(body: bytes) -> Response:
        raw_message = RawMessage(
            "ndjson" if "ndjson" in declared else "fhir", body, channel_of(request), url
        )
        document, translation = await messages.ingest_fhir(raw_message)
        if document.bundle_type is None:
            return _answer_one(request, document.entries[0], translation.notes)
        return _answer_many(document, translation.notes)

    return await get_service(request, BodyReader).handle(request, store, messages.overloaded)


def _answer_many(document: Document, notes: list[Note]) -> Response:
    faults = [note for note in notes if note.kind == "rejected"]
    if faults and document.bundle_type == "transaction":
        status = answers.status_of(document.entries[faults[0].part_index], faults)
        return _respond(answers.outcome(faults, in_bundle=True), status)
    return _respond(answers.answer_entries(document, notes))


def _answer_one(request: Request, entry: Entry, notes: list[Note]) -> Response:
    status = answers.status_of(entry, notes)
    preference = request.headers.get("prefer", "")
    if status >= 400:
        return _respond(answers.outcome(notes), status)
    if entry.resource is None:
        _check_type(entry.kind)
    if "return=minimal" in preference:
        response = Response(status_code=status)
    elif "return=OperationOutcome" in preference:
        response = _respond(answers.outcome(notes), status)
    else:
        echo = entry.raw | {"id": entry.id}
        if notes:  # Without these tags, a sender would take 201 to mean that all of it was used.
            tags = [{"code": note.kind, "display": note.full_text()} for note in notes[:20]]
            echo["meta"] = entry.raw.get("meta", {}) | {"tag": tags}
        try:
            response = _respond(echo, status)
        except TypeError:  # A part that is not read is nested too deeply to serialise.
            response = _respond(answers.outcome(notes), status)
    location = f"/fhir/{entry.kind}/{quote(entry.id, safe='')}"
    response.raw_headers.append((b"location", location.encode()))
    return response
