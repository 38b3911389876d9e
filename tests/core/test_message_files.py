"""Recognising files of messages, and saying which code a rejection is about."""

import json

import pytest

from tests.support.messages import concept, obx, open_sample, oru, result, values

PULSE = oru(obx("8867-4^^LN", 80, "/min"))


@pytest.mark.parametrize("name", ["feed.txt", "feed.csv", "FEED.TSV", "feed.dat", "feed"])
def test_a_lone_file_of_hl7_is_read_by_its_content(tmp_path, name):
    (tmp_path / name).write_text(PULSE)
    assert values(open_sample(tmp_path / name).events()) == [("heart_rate", 80)]


@pytest.mark.parametrize("name", ["export.txt", "export.json"])
@pytest.mark.parametrize(
    ("text", "rates"),
    [
        (json.dumps(result(), indent=2), [80]),
        (f"{json.dumps(result())}\r\n{json.dumps(result(value=90))}\r\n", [80, 90]),
    ],
)
def test_fhir_is_read_by_its_content_alone_and_in_a_folder(tmp_path, name, text, rates):
    (tmp_path / name).write_text(text)
    for path in (tmp_path, tmp_path / name):
        assert sorted(value for _, value in values(open_sample(path).events())) == rates


def test_a_table_whose_header_starts_like_a_segment_is_still_a_table(tmp_path):
    (file := tmp_path / "labs.txt").write_text(
        "BHS,patient,time,variable,value,unit\n1,7,2026-03-02T12:00Z,heart_rate,80,/min\n"
    )
    assert values(open_sample(file).events()) == [("heart_rate", 80)]


def test_each_rejection_of_hl7_names_its_code(tmp_path):
    (file := tmp_path / "feed.hl7").write_text(
        oru(
            obx("8867-4^^LN", 80, "/min"),
            obx("HF^Pulse", 80, "yards"),
            obx("8867-4^^LN", 999, "/min"),
        )
        + oru(obx("8867-4^^LN", 80, "/min"), patient="", request={"f4": "VS^Vitals^L"})
        + "MSH|^~\\&|no type\r"
    )
    source = open_sample(file, codes={"HF": "heart_rate"})
    codes = [rejection.reason.partition(" [code ")[2] for rejection in source.rejections()]
    assert codes == ["HF]", "LN|8867-4]", "L|VS]", ""]
    assert sum("[code HF]" in reason for reason in source.skipped) == 1


def test_each_rejection_of_fhir_names_its_code(tmp_path):
    part = {"code": concept("8480-6"), "valueQuantity": {"value": 120, "unit": "yards"}}
    resources = [result(), result("8310-5", 37, "yards"), result("85354-9", None, component=[part])]
    (file := tmp_path / "export.ndjson").write_text("\n".join([*map(json.dumps, resources), "{"]))
    assert [row.reason.partition(" [code ")[2] for row in open_sample(file).rejections()] == [
        "http://loinc.org|8310-5]",
        "http://loinc.org|85354-9, with the components http://loinc.org|8480-6]",
        "",
    ]
