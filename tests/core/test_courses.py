"""Whatever the feed, and however it repeats itself, the census is the true one."""

import random

import pytest

from bsiwatch.clinical.charts import build_charts
from bsiwatch.clinical.events import parse_event
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.stays import open_stay
from bsiwatch.formats.fhir.document import Document
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from tests.support.courses import ICUS, Hospital, as_fhir, as_json, as_v2, near_order

SITE = SiteMap(icus=list(ICUS))


@pytest.fixture(params=["v2", "json", "fhir", "fhir with only the present location"])
def events_of(request, catalogue):
    hl7 = Hl7Translator(SITE, catalogue)
    fhir = FhirTranslator(SITE, catalogue)

    def events_of(step):
        if request.param == "json":
            return [parse_event(event, catalogue) for event in as_json(step)]
        if request.param == "v2":
            _, translation = hl7.translate(as_v2(step))
        else:
            document = Document()
            for resource in as_fhir(step, whole_history=request.param == "fhir"):
                document.add(resource)
            translation = fhir.translate(document)
        assert not translation.rejected()
        return translation.events

    return events_of


def test_the_census_is_true_at_every_step(events_of):
    seen_in_icu = 0
    for seed in range(70):
        order = random.Random(seed)
        hospital = Hospital(order)
        delivered = []
        events = []
        for _ in range(25):
            steps = [step for _ in range(order.choice([1, 1, 3])) for step in hospital.next_steps()]
            for message in near_order(order, list(map(events_of, steps)), delivered):
                events += message
            census = {
                chart.patient.identifier: (stay.admission.location, stay.admission.bed)
                for chart in build_charts(events)
                if (stay := open_stay(chart.stays, hospital.now))
            }
            assert census == hospital.census(), (seed, [step.kind for step in steps])
            seen_in_icu += len(census)
    assert seen_in_icu > 1000
