"""Events written as a hospital's systems would send them, in FHIR and in HL7 v2."""

from bsiwatch.clinical.catalogue import MILLION
from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.cultures import CultureRule, Labeller
from bsiwatch.clinical.events import Admission, Culture, Discharge, Observation, known_at
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import format_time, to_datetime
from bsiwatch.clinical.versions import group_versions, in_force
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions

LOINC = {
    "heart_rate": "8867-4",
    "sbp": "8480-6",
    "dbp": "8462-4",
    "map": "8478-0",
    "respiratory_rate": "9279-1",
    "temperature": "8310-5",
    "spo2": "59408-5",
    "fio2": "3150-0",
    "etco2": "19891-1",
    "glucose": "2345-7",
    "bun": "3094-0",
    "creatinine": "2160-0",
    "calcium": "17861-6",
    "magnesium": "19123-9",
    "phosphate": "2777-1",
    "bilirubin": "1975-2",
    "wbc": "6690-2",
    "platelets": "777-3",
    "hemoglobin": "718-7",
    "hematocrit": "4544-3",
    "anion_gap": "33037-3",
    "bicarbonate": "1963-8",
    "chloride": "2075-0",
    "sodium": "2951-2",
    "potassium": "2823-3",
    "lactate": "2524-7",
    "ph": "2744-1",
    "paco2": "2019-8",
    "base_excess": "1925-7",
    "pt": "5902-2",
    "ptt": "14979-9",
    "inr": "6301-6",
}
OID = "1.2.840.99999.1"
NOON = "202603021200+0000"


def segment(name, **fields):
    """`segment("PV1", f3="MICU")` is `PV1|||MICU`."""
    numbered = {int(key[1:]): value for key, value in fields.items()}
    return "|".join([name, *(str(numbered.get(n) or "") for n in range(1, max(numbered) + 1))])


def v2(kind, *segments, sent=NOON, sender="LAB", control="1", tail=""):
    header = f"MSH|^~\\&|{sender}||bsiwatch||{sent}||{kind}|{control}|P|2.5.1{tail}"
    return "\r".join([header, *segments]) + "\r"


def obx(code, value, unit="", status="F", kind="NM", **more):
    return segment("OBX", f1=1, f2=kind, f3=code, f5=value, f6=unit, f11=status, **more)


def oru(*results, patient="7^^^H^MR", order="A1", time=NOON, request=None, **header):
    obr = segment("OBR", f1=1, f3=order, f7=time, **(request or {}))
    return v2("ORU^R01", f"PID|||{patient}", obr, *results, **header)


def adt(trigger, time, place="MICU^^7", patient="7^^^H^MR", visit=None, entered=None, **header):
    return v2(
        f"ADT^{trigger}",
        segment("EVN", f1=trigger, f2=entered or time, f6=time),
        segment("PID", f3=patient, f7="19580314", f8="F"),
        segment("PV1", **({"f2": "I", "f3": place, "f19": "V1"} | (visit or {}))),
        **header,
    )


def v2_time(instant):
    return instant and to_datetime(instant).strftime("%Y%m%d%H%M%S+0000")


def as_v2(event, catalogue):
    who, time = f"{event.patient.identifier}^^^WARD&{OID}&ISO^MR", v2_time(event.time)
    header = {"sent": v2_time(known_at(event)), "sender": event.sender or "ADT"}
    if isinstance(event, Admission):
        born, sex = event.birth_date.replace("-", ""), event.sex[0].upper()
        visit = segment("PV1", f3=f"{event.location}^^{event.bed}", f19=event.stay, f44=time)
        return v2("ADT^A01", segment("PID", f3=who, f7=born, f8=sex), visit, **header)
    if isinstance(event, Discharge):
        visit = segment("PV1", f19=event.stay, f36=event.disposition, f45=time)
        return v2("ADT^A03", f"PID|||{who}", visit, **header)
    request, letter = {"f22": v2_time(event.recorded_at)}, event.status[0].upper()
    if isinstance(event, Culture):
        said = event.organisms or (["No growth"] if event.status == "final" else [])
        results = [obx("600-7^^LN", f"^{name}", status=letter, kind="CWE") for name in said]
        request |= {"f4": "600-7^^LN", "f25": "I" if event.status == "pending" else letter}
        return oru(
            *results, patient=who, order=event.specimen, time=time, request=request, **header
        )
    value, unit = str(event.millionths / MILLION), catalogue[event.variable].unit
    result = obx(f"{LOINC[event.variable]}^^LN", value, unit, letter)
    return oru(result, patient=who, order=event.id, time=time, request=request, **header)


def concept(code, system="http://loinc.org"):
    return {"coding": [{"system": system, "code": code}]}


def result(code="8867-4", value=80, unit="/min", patient="7", **more):
    resource = {
        "resourceType": "Observation",
        "status": "final",
        "code": concept(code) if isinstance(code, str) else code,
        "subject": {"reference": f"Patient/{patient}"},
        "effectiveDateTime": "2026-03-02T12:00:00Z",
    }
    if value is not None:
        resource["valueQuantity"] = {"value": value, "unit": unit, "code": unit}
    return {name: each for name, each in (resource | more).items() if each is not None}


def person(id_="7", number=None, **more):
    resource = {"resourceType": "Patient", "id": id_, "gender": "female", "birthDate": "1958-03-14"}
    if number:
        resource["identifier"] = [{"system": f"urn:oid:{OID}", "value": number}]
    return {name: each for name, each in (resource | more).items() if each is not None}


def encounter(*places, patient="7", start="2026-03-02T08:00:00Z", end=None, **more):
    return {
        "resourceType": "Encounter",
        "id": "V1",
        "status": "finished" if end else "in-progress",
        "class": {"code": "IMP"},
        "subject": {"reference": f"Patient/{patient}"},
        "period": {"start": start} | ({"end": end} if end else {}),
        "location": [p if isinstance(p, dict) else {"location": {"display": p}} for p in places],
    } | more


def bundle(kind, *resources):
    entries = [
        {"resource": each, "request": {"method": "POST", "url": each["resourceType"]}}
        for each in resources
    ]
    return {"resourceType": "Bundle", "type": kind, "entry": entries}


def as_fhir(event, catalogue, admissions):
    """`admissions` remembers each stay, since an Encounter is sent whole."""
    number = event.patient.identifier
    logical, time = f"id-{number}", format_time(event.time)
    if isinstance(event, Admission | Discharge):
        came = admissions.setdefault(event.stay, event)
        bed = {"location": {"display": came.bed}, "physicalType": concept("bd", "urn:places")}
        times = {"start": format_time(came.time), "end": None if came is event else time}
        visit = encounter(came.location, bed, patient=logical, id=came.stay, **times)
        return [person(logical, number, gender=came.sex, birthDate=came.birth_date), visit]
    issued = event.recorded_at and format_time(event.recorded_at)
    shared = {"patient": logical, "effectiveDateTime": time, "issued": issued}
    shared |= {"meta": {"source": event.sender}, "status": event.status}
    if isinstance(event, Observation):
        id_ = event.id and f"{number}-{event.id}-{LOINC[event.variable]}"
        value, unit = event.millionths / MILLION, catalogue[event.variable].unit
        return [result(LOINC[event.variable], value, unit, id=id_, **shared)]
    (said,) = event.organisms or ["No growth" if event.status == "final" else None]
    shared["status"] = "registered" if event.status == "pending" else event.status
    shared["specimen"] = {"reference": f"Specimen/{event.specimen}"}
    return [result("600-7", None, id=f"{number}-{event.specimen}", valueString=said, **shared)]


def values(events):
    """Each observation's variable and its value in the catalogue's unit, or "retracted"."""
    return [
        (e.variable, e.status if e.status == "retracted" else round(e.millionths / MILLION, 2))
        for e in events
        if isinstance(e, Observation)
    ]


def in_force_at_last(events):
    groups = group_versions(each for each in events if isinstance(each, Observation))
    return values(in_force(group, 2**62) for group in groups)


def labels(events, **rule):
    cultures = (each for each in events if isinstance(each, Culture))
    return [each.label for each in Labeller(CultureRule(**rule)).specimens(cultures)]


def stays(events):
    (chart,) = build_charts(events)
    return [
        (came.location, came.bed, format_time(came.time)[5:16], end and format_time(end)[5:16])
        for came, end, *_ in chart.stays
    ]


def open_sample(path, **site):
    site = SiteMap.model_validate(site)
    return open_source(path, ReadOptions(site.catalogue(), site))


def reasons(source):
    return " / ".join([*(each.reason for each in source.rejections()), *source.ignored])
