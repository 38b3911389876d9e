"""A body or a file as a list of entries, whether it is one resource, a Bundle or NDJSON."""

import math
import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

import orjson

from bsiwatch.clinical.codes import Meaning
from bsiwatch.clinical.events import Patient
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.resources import Reference
from bsiwatch.formats.messages.translation import Refusal, identifier, label

_TYPE = re.compile(r"[A-Z][A-Za-z]{1,40}")
_LITERAL = re.compile(r"(?:(.*)/)?([A-Z][A-Za-z]+)/([^/?]+)(?:/_history/[^/]+)?")


@dataclass(slots=True, eq=False)
class Entry:
    """One resource of a document. `raw` is its JSON as sent, and `resource` the checked parts.

    `resource` is None if it has a `fault`, or is of a type that is not read. `id` is the sender's
    or, if `assigned`, one that the same resource would be given again.
    """

    raw: Any
    put: bool = False
    sender: str | None = None
    kind: str = ""
    resource: Any = None
    id: str = ""
    assigned: bool = False
    fault: Refusal | None = None
    meaning: Meaning | None = None
    container: "Entry | None" = None
    contained: "dict[str, Entry] | None" = None


class IdentityLink(NamedTuple):
    """A merge of a Patient's logical id into its record number.

    `event` is the merge's index among a translation's events, and `numbers` has every other
    identifier of the Patient.
    """

    event: int
    logical: Patient
    numbers: list[Patient]


class Document:
    """The FHIR resources of one request body or file, as a list of entries.

    References are looked up among its own entries, and are never followed anywhere else. Adding
    more than `max_entries` raises `OverflowError`.
    """

    def __init__(self, max_entries: float = math.inf) -> None:
        self.entries: list[Entry] = []
        self.identity_links: list[IdentityLink] = []
        self.bundle_type: str | None = None
        self._max_entries = max_entries
        self._by_reference: dict[str, Entry] = {}

    def add(self, raw: Any, url: str | None = None) -> None:
        """Add a resource, or the entries of a Bundle. `url` is where it was PUT."""
        if not is_bundle(raw):
            self._add(raw, None, url)
            return
        kind = raw.get("type")
        entries = raw.get("entry", [])
        if not isinstance(kind, str) or not isinstance(entries, list):
            raise Refusal("a Bundle needs a type, and its entry must be a list")
        self.bundle_type = kind
        self._check_capacity(len(entries))
        for entry in entries:
            fields = entry if isinstance(entry, dict) else {}
            request = fields["request"] if isinstance(fields.get("request"), dict) else {}
            if (method := request.get("method", "POST")) in ("POST", "PUT"):
                url = request.get("url") if method == "PUT" else None
                self._add(fields.get("resource"), fields.get("fullUrl"), url)
            else:
                reason = "only POST and PUT are taken: withdraw a resource as entered-in-error"
                self.entries.append(Entry(None, fault=Refusal(reason)))

    def add_lines(self, data: bytes) -> None:
        """Add the resources in NDJSON. A faulty line does not affect the others."""
        for line in filter(bytes.strip, data.splitlines()):
            self._check_capacity(1)
            try:
                self.add(parse_json(line))
            except Refusal as refusal:
                self.entries.append(Entry(None, fault=refusal))
        self.bundle_type = "batch"

    def _check_capacity(self, count: int) -> None:
        if len(self.entries) + count > self._max_entries:
            raise OverflowError

    def resolve(self, reference: Reference | None, source: Entry, kind: str) -> Entry | None:
        """The valid resource of this kind that a reference in `source` names, if it is here."""
        text = reference.get("reference", "") if reference else ""
        if text.startswith("#"):
            entry = self.contained(source.container or source).get(text[1:])
        elif (entry := self._by_reference.get(text)) is None and "/_history/" in text:
            entry = self._by_reference.get(text.partition("/_history/")[0])
        return entry if entry and entry.kind == kind and entry.resource is not None else None

    def contained(self, container: Entry) -> dict[str, Entry]:
        """The resources that an entry contains, by their local ids."""
        if container.contained is None:
            container.contained = {}
            for raw in container.resource.get("contained", ()):
                entry = _parse_entry(raw, None, None, container.sender)
                entry.container = container
                entry.sender = container.sender
                container.contained[entry.id] = entry
                entry.id = f"{container.id[:120]}#{entry.id[:70]}"
        return container.contained

    def _add(self, raw: object, full_url: object, url: object) -> None:
        entry = _parse_entry(raw, full_url, url, None)
        self.entries.append(entry)
        if isinstance(full_url, str):
            self._by_reference[full_url] = entry
        if not entry.assigned:
            self._by_reference[f"{entry.kind}/{entry.id}"] = entry


def is_bundle(raw: object) -> bool:
    return isinstance(raw, dict) and raw.get("resourceType") == "Bundle"


def parse_json(data: bytes) -> Any:
    try:
        return orjson.loads(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        fault = "nested over 1,024 deep" if "depth limit" in str(error) else "not valid JSON"
        raise Refusal(f"it is {fault}", str(error)) from None


def literal(reference: str) -> tuple[str, str, str] | None:
    """The server, type and id of a reference such as Patient/7. The server may be empty."""
    match = _LITERAL.fullmatch(reference) if len(reference) < 500 else None
    return (match[1] or "", match[2], match[3]) if match else None


def conditional_identifier(reference: str) -> resources.Identifier | None:
    """The identifier in a conditional reference, such as Patient?identifier=system|7."""
    _, separator, token = reference.partition("?identifier=")
    if not separator or "&" in token:
        return None
    system, _, value = unquote(token).rpartition("|")
    return {"system": system, "value": value}


def _parse_entry(raw: Any, full_url: object, url: object, sender: str | None) -> Entry:
    entry = Entry(raw, url is not None, sender)
    try:
        kind = raw.get("resourceType") if isinstance(raw, dict) else None
        if kind not in resources.TYPES:
            if not isinstance(kind, str) or not _TYPE.fullmatch(kind):
                raise Refusal("it is not a FHIR resource: it has no resourceType")
            if kind == "Bundle":
                raise Refusal("a Bundle inside a Bundle is not read")
            entry.kind = kind
            return entry
        entry.kind = kind
        resource = resources.check(kind, raw)
        if resource.get("modifierExtension"):
            raise Refusal(f"{kind} has a modifierExtension, which may change what it means")
        if "meta" in resource and "source" in resource["meta"]:
            # A server may add a request's own id after the hash sign.
            entry.sender = label(resource["meta"]["source"].partition("#")[0]) or sender
        entry.id = resource.get("id", "")
        if isinstance(url, str) and "?" not in url and (target := literal(url)):
            if target[1] != kind or entry.id not in ("", target[2]):
                raise Refusal("the resource's type or id is not the one in its URL")
            entry.id = target[2]
        if not identifier(entry.id, "the resource's id"):
            entry.id = _new_id(resource, full_url, url)
            entry.assigned = True
        entry.resource = resource
    except Refusal as refusal:
        entry.fault = refusal
    return entry


def _new_id(resource: Any, full_url: object, url: object) -> str:
    """An id for a resource that has none, hashed from what identifies it."""
    from_url = conditional_identifier(url) if isinstance(url, str) else None
    identifiers = [
        id_ for id_ in (from_url, *resource.get("identifier", ())) if id_ and id_.get("value")
    ]
    if resource["resourceType"] == "Patient":
        # Two people can share all that is read here, or a number that is not a record number.
        key: object = [resource, full_url] if identifiers else full_url or uuid4().hex
    elif identifiers:  # A correction has the same identifier, which several tests may share.
        code = resources.pairs(resource.get("code", {}))[:1]
        key = [identifiers[0].get("system", ""), identifiers[0]["value"], code]
    elif resource["resourceType"] == "Encounter":
        key = [resource.get("subject"), resource.get("period", {}).get("start")]
    elif resource["resourceType"] == "Observation":
        key = resource
    else:
        key = [resource, full_url]
    try:
        return blake2b(orjson.dumps(key), digest_size=12).hexdigest()
    except TypeError:  # The value is nested too deeply to serialise.
        raise Refusal("a resource with no id holds a value that is not valid FHIR") from None
