"""Coverage-guided fuzzing of a parser: `python -m benchmarks.fuzz hl7v2|fhir [SECONDS] [SEEDS]`.

SEEDS is a folder of further samples. An input fails if it raises, takes over five seconds, or
gives an event that the JSON route would not take back unchanged. It needs atheris.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["bsiwatch.formats", "bsiwatch.clinical"]):
    from bsiwatch.clinical.charts import build_charts
    from bsiwatch.clinical.events import parse_event
    from bsiwatch.clinical.site_map import SiteMap
    from bsiwatch.clinical.wire import event_to_json
    from bsiwatch.formats.fhir.document import Document
    from bsiwatch.formats.fhir.links import drop_false_links
    from bsiwatch.formats.fhir.translator import FhirTranslator
    from bsiwatch.formats.hl7v2.acknowledgements import acknowledge, awaits_answer
    from bsiwatch.formats.hl7v2.message import split_messages
    from bsiwatch.formats.hl7v2.translator import Hl7Translator

from tests.support import messages as m

SITE = SiteMap.model_validate({"timezone": "Europe/Vienna", "codes": {"UREA": "bun"}})
CATALOGUE = SITE.catalogue()
HL7 = Hl7Translator(SITE, CATALOGUE)
FHIR = FhirTranslator(SITE, CATALOGUE)
LONGEST = 12_000
ODD = [None, True, 0, -999, 1e308, 10**30, "", "#", "x" * 300, "a\0b", [], {}, [{}], [None], [[]]]


def check(translation):
    for event in translation.events:
        assert parse_event(event_to_json(event, CATALOGUE), CATALOGUE) == event, event
    json.dumps([each.full_text() for each in translation.notes], ensure_ascii=False).encode()
    build_charts(translation.events)


def hl7v2(data):
    for each in split_messages(data):
        message, translation = HL7.translate(each)
        check(translation)
        acknowledge(message, translation)
        awaits_answer(message)


def fhir(data):
    document = Document()
    document.add_lines(data)
    translation = FHIR.translate(document)
    drop_false_links(document, translation, {})
    check(translation)


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def mutate_json(data, most, seed):
    """Bytes changed at random are seldom JSON, so most changes move or swap whole values."""
    chance = random.Random(seed)
    try:
        root = json.loads(data)
        if not isinstance(root, dict | list):
            return atheris.Mutate(data, most)
        holder, key = chance.choice(list(slots(root)))
    except (ValueError, TypeError, IndexError, RecursionError):
        return atheris.Mutate(data, most)
    donor, name = chance.choice(DONORS)
    action = chance.randrange(7)
    if action == 0:
        return atheris.Mutate(data, most)
    if action == 1:
        del holder[key]
    elif action == 2:
        holder[key] = chance.choice(ODD)
    elif action == 3 and isinstance(holder[key], str):
        text = holder[key].encode("utf-8", "replace")
        holder[key] = atheris.Mutate(text or b"x", 400).decode("utf-8", "replace")
    elif action == 4:
        holder[key] = chance.choice([d[n] for d, n in DONORS if n == key] or ODD)
    elif isinstance(holder, dict):
        holder[str(name)] = donor[name]
    else:
        holder.append(chance.choice([donor[name], holder[key]]))
    return json.dumps(root).encode()[:most]


def fhir_seeds():
    specimen = {"resourceType": "Specimen", "id": "s", "type": {"text": "blood"}}
    specimen["collection"] = {"collectedDateTime": "2026-10-25T02:30:00"}
    isolate = m.result(m.concept("3092008", "http://snomed.info/sct"), None, id="o")
    tied = {"specimen": {"reference": "Specimen/s"}, "hasMember": [{"reference": "Observation/o"}]}
    culture = m.result("600-7", None, id="c", valueString="No growth to date", **tied)
    report = m.result("600-7", None, resourceType="DiagnosticReport", conclusion="E. coli")
    report |= {"result": [{"reference": "#i"}], "contained": [m.result("6463-4", None, id="i")]}
    bed = {"resourceType": "Location", "id": "b", "partOf": {"display": "MICU"}}
    moved = {"location": {"reference": "Location/b"}, "period": {"start": "2026-03-02T09:00:00Z"}}
    link = [{"type": "replaces", "other": {"reference": "Patient?identifier=a|8"}}]
    return [
        m.bundle("batch", specimen, culture, isolate),
        report,
        m.bundle("transaction", bed, m.encounter("Ward", moved, end="2026-03-04T08:00:00Z")),
        m.person(number="1", link=link, meta={"source": "a#b", "lastUpdated": "2026-03-02T08:00Z"}),
        m.result("85354-9", None, component=[m.result("8480-6", 120, "mm[Hg]")], status="amended"),
        m.result("55284-4", None, valueString="140/90 mmHg", status="entered-in-error"),
    ]


def hl7_seeds():
    grown = m.obx("600-7^^LN", "3092008^^SCT~^No growth", kind="CWE")
    culture = {"f4": "600-7^^LN", "f15": "BLD&Blood", "f22": "202610250230", "f25": "F"}
    return [
        *(m.adt(t, "202610250230") for t in ("A01", "A02", "A03", "A08", "A11", "A12", "A13")),
        m.oru(grown, m.obx("664-3", "Cocci\\.br\\", kind="TX"), "SPM|1|a^b||BLD", request=culture),
        m.oru(m.obx("55284-4", "^140^/^90", "mmHg", "C", "SN"), tail="|||AL|ER||8859/1"),
        m.oru(
            m.obx("3091-6^^LN", "<30", "mg/dL", "W"), m.obx("6690-2", "9", "10^9/L"), sent="2026"
        ),
    ]


DONORS = [slot for seed in fhir_seeds() for slot in slots(seed)]

if __name__ == "__main__":
    parser = sys.argv[1]
    seconds = int(sys.argv[2]) if len(sys.argv) > 2 else 600
    seeds = hl7_seeds() if parser == "hl7v2" else [json.dumps(each) for each in fhir_seeds()]
    corpus = Path(tempfile.mkdtemp(prefix="bsiwatch-fuzz-"))
    samples = [f for folder in sys.argv[3:] for f in Path(folder).rglob("*") if f.is_file()]
    contents = [seed.encode() for seed in seeds] + [file.read_bytes() for file in samples]
    for number, content in enumerate(each for each in contents if len(each) <= LONGEST):
        (corpus / str(number)).write_bytes(content)
    flags = [f"-max_total_time={seconds}", f"-max_len={LONGEST}", "-timeout=5", "-seed=1"]
    mutator = {"custom_mutator": mutate_json} if parser == "fhir" else {}
    arguments = [sys.argv[0], str(corpus), *flags, f"-artifact_prefix={corpus}/"]
    atheris.Setup(arguments, {"hl7v2": hl7v2, "fhir": fhir}[parser], **mutator)
    atheris.Fuzz()
