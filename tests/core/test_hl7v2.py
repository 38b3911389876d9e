import pytest

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.codes import standard_codes
from bsiwatch.clinical.events import Merge, Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.times import format_time
from bsiwatch.formats.hl7v2.message import split_messages
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from tests.support.messages import adt, in_force_at_last, labels, obx, oru, stays, v2, values

CATALOGUE = load_catalogue()
PULSE = obx("8867-4^^LN", 80, "/min")


def translate(text, **site):
    data = text if isinstance(text, bytes) else text.encode()
    return Hl7Translator(SiteMap.model_validate(site), CATALOGUE).translate(data)


def events_of(*texts, **site):
    return [event for text in texts for event in translate(text, **site)[1].events]


def notes_of(text, **site):
    return " / ".join(f"{n.kind}: {n.reason}" for n in translate(text, **site)[1].notes)


def test_every_variable_has_a_loinc_code_whose_check_digit_is_right():
    loinc = {code: each for (system, code), each in standard_codes().items() if system == "loinc"}
    assert {each.name for each in CATALOGUE} <= {each.name for each in loinc.values()}
    for code in loinc:
        digits = [int(digit) for digit in reversed(code.replace("-", ""))]
        assert (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0, (
            code
        )


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (obx("2341-6^^LN", "5.5", "mmol/L"), [("glucose", 99.09)]),
        (obx("3094-0^^LN", "30", "mg/dL"), [("bun", 30)]),
        (obx("3091-6^^LN", "40", "mg/dL"), [("bun", 18.66)]),
        (obx("22664-7^^LN", "10", "mmol/L"), [("bun", 28.01)]),
        (obx("6690-2^^LN", "9.1", "10^9/L"), [("wbc", 9.1)]),
        (obx("6690-2^^LN", "9.1", "10\\S\\9/L^^UCUM"), [("wbc", 9.1)]),
        (obx("6301-6^^LN", "1.3"), [("inr", 1.3)]),
        (obx("14979-9^^LN", ">^150", "s", kind="SN"), [("ptt", 150)]),
        (obx("55284-4^^LN", "140/90", "mmHg", kind="ST"), [("sbp", 140), ("dbp", 90)]),
        (obx("55284-4^^LN", "^140^/^90", "mmHg", kind="SN"), [("sbp", 140), ("dbp", 90)]),
        (obx("K^Potassium^L^2823-3^^LN", "4", "mEq/L"), [("potassium", 4)]),
        (obx("151708^^MDC", "35", "266016^MDC_DIM_MMHG^MDC"), [("etco2", 35)]),
        (obx("11555-0^^LN", "-9.5", "mmol/L"), [("base_excess", -9.5)]),
    ],
)
def test_values_are_converted_by_their_unit(result, expected):
    assert values(events_of(oru(result))) == expected


@pytest.mark.parametrize(
    ("segments", "note"),
    [
        ([obx("8867-4^^LN", "-999", "/min")], "ignored: a stand-in for no value"),
        ([obx("8867-4^^LN", '""', "/min")], "ignored: no value"),
        ([obx("8867-4^^LN", "80", "/min", f8="DEMO")], "ignored: marked by its device"),
        ([obx("8867-4^^LN", "80", "/min", "X")], "ignored: no value"),
        *(
            ([obx("2823-3^^LN", text, "mmol/L")], "rejected: potassium is not a number")
            for text in ("haemolysed", "nan", "1e0", "4,1", "4~5", "4_0", "\u0664")
        ),
        ([obx("2823-3^^LN", "^3^-^4", "mmol/L", kind="SN")], "potassium is not a number"),
        ([obx("2823-3^^LN", "4")], "rejected: potassium has no unit"),
        ([obx("4544-3^^LN", "0.41", "%")], "rejected: hematocrit is outside its plausible"),
        ([obx("8480-6^^LN^150045^^MDC", "30", "mmHg")], "ignored: a pulmonary pressure"),
        ([obx("8480-6^^LN^150022^^MDC", "90", "mmHg")], "rejected: its codes disagree"),
        (
            [obx("2708-6^^LN", "95", "%"), "SPM|1|||BLDA"],
            "ignored: a laboratory's oxygen saturation",
        ),
        ([obx("2345-7^^LN", "60", "mg/dL"), "SPM|1|||CSF"], "ignored: not measured in blood"),
        ([obx("11557-6^^LN", "50", "mmHg"), "SPM|1|||BLDV"], "ignored: venous pCO2"),
        ([obx("2345-7^^LN", "60", "mg/dL"), "SPM|1|||QQ"], "rejected: the specimen type 'QQ'"),
        ([obx("GLU^^L", "60", "mg/dL")], "unmapped: L|GLU"),
    ],
)
def test_what_is_not_a_usable_number_gives_a_reason_and_no_event(segments, note):
    assert events_of(oru(*segments)) == []
    assert note in notes_of(oru(*segments))


def test_the_site_map_gives_codes_units_and_specimens():
    site = {
        "codes": {"L|GLU": {"variable": "glucose", "unit": "mmol/L"}, "8867-4": "ignore"},
        "specimens": {"QQ": "blood"},
        "decimal": ",",
    }
    message = oru(obx("GLU^^L", "5,5"), PULSE, "SPM|1|||QQ")
    assert values(events_of(message, **site)) == [("glucose", 99.09)]


def test_line_ends_delimiters_escapes_and_z_segments_change_nothing():
    plain = oru("ZXY|1|a", PULSE, "NTE|1||two\nlines", patient="a\\T\\b\\X41\\^^^H")
    (event,) = events_of(plain)
    assert event.patient == Patient("H", "a&bA")
    for changed in (
        plain.replace("\r", "\n"),
        "\ufeff\r\n" + plain.replace("\r", "\r\n\r\n"),
        plain.translate(str.maketrans("|^~", "#$!")),
        f"\x0b{plain}\x1c\r",
    ):
        assert events_of(changed) == [event]


def test_msh_18_names_the_character_set():
    creatinine = obx("14682-9^^LN", "88.4", "µmol/L")
    latin = oru(creatinine, patient="Ø1^^^H", tail="||||||8859/1").encode("latin-1")
    (event,) = events_of(latin)
    assert (event.patient.identifier, event.millionths) == ("Ø1", 1_000_000)
    unmarked = latin.replace(b"8859/1", b"")
    assert "not in the message's character set" in notes_of(unmarked)
    assert events_of(unmarked, senders={"LAB": {"encoding": "latin-1"}}) == [event]
    assert "MSH-18" in notes_of(latin.replace(b"8859/1", b"EBCDIC"))


@pytest.mark.parametrize(
    ("time", "sent", "expected"),
    [
        ("202603020800-0500", "202603021500+0100", "2026-03-02T13:00:00Z"),
        ("202603020800", "202603021500+0530", "2026-03-02T07:00:00Z"),
        ("202603290159", "202603291200", "2026-03-29T00:59:00Z"),
        ("202603290300", "202603291200", "2026-03-29T01:00:00Z"),
        ("202603290230", "202603291200", "change of the clocks"),
        ("202610250159", "202610251200", "2026-10-24T23:59:00Z"),
        ("202610250300", "202610251200", "2026-10-25T02:00:00Z"),
        ("202610250230", "202610251200", "change of the clocks"),
        ("202610250230", "202610250231+0100", "2026-10-25T01:30:00Z"),
        ("20260302", "202603021500+0100", "OBR-7 has no time of day"),
        ("202602300800", "202603021500+0100", "OBR-7 is not a time"),
    ],
)
def test_a_time_takes_its_own_offset_or_else_its_senders_zone(time, sent, expected):
    site = {"timezone": "Asia/Tokyo", "senders": {"LAB": {"timezone": "Europe/Vienna"}}}
    message = oru(PULSE, time=time, sent=sent)
    got = [format_time(each.time) for each in events_of(message, **site)]
    assert got == [expected] or (not got and expected in notes_of(message, **site))


def test_a_time_is_never_taken_for_utc_and_a_movement_survives_a_change_of_the_clocks():
    assert "has no UTC offset" in notes_of(oru(PULSE, time="202603020800", sent="202603020800"))
    admit = adt("A01", "202610250230", sent="202610250231")
    assert stays(events_of(admit, timezone="Europe/Vienna")) == [("MICU", "7", "10-25T00:30", None)]


def test_corrections_replace_and_deletions_retract():
    def potassium(value, status, minute):
        result = obx("2823-3^^LN", value, "mmol/L", status, f14=f"2026030212{minute}")
        return oru(result, request={"f22": f"2026030213{minute}"})

    first, fixed = potassium("6.5", "F", 10), potassium("4.1", "C", 20)
    assert in_force_at_last(events_of(fixed, first)) == [("potassium", 4.1)]
    for letter in "DWX":
        assert in_force_at_last(events_of(first, fixed, potassium("", letter, 30))) == []
    spoilt = potassium("haemolysed", "C", 20)
    assert in_force_at_last(events_of(first, spoilt)) == []
    assert in_force_at_last(events_of(first, spoilt, fixed)) == [("potassium", 4.1)]


def test_a_monitor_that_reuses_its_order_number_loses_no_value():
    minutes = [oru(obx("147842^^MDC", 80 + n, "/min", "R"), time=f"20260302120{n}") for n in (0, 1)]
    assert in_force_at_last(events_of(*minutes)) == [("heart_rate", 80), ("heart_rate", 81)]


def test_the_ecgs_heart_rate_beats_the_oximeters():
    message = oru(obx("149530^^MDC", 40, "/min"), obx("147842^^MDC", 81, "/min"))
    assert values(events_of(message)) == [("heart_rate", 81)]


def grew(said, status="F", code="600-7^^LN"):
    return obx(code, said, status=status, kind="CWE")


@pytest.mark.parametrize(
    ("segments", "status", "label"),
    [
        ([grew("264868006^^SCT")], "F", "negative"),
        ([grew("NG5^No growth after 5 days incubation")], "F", "negative"),
        ([grew("^No growth", "P")], "F", "pending"),
        ([grew("^No growth")], "P", "pending"),
        ([grew("^No growth to date")], "F", "pending"),
        ([], "F", "pending"),
        ([grew("3092008^^SCT", "P")], "P", "pathogen"),
        ([grew("^No growth"), grew("ECO^Escherichia coli")], "F", "pathogen"),
        (
            [grew("60875001^^SCT"), grew("^Gram positive cocci", code="664-3")],
            "F",
            "contaminant_only",
        ),
        ([grew("^Xyzbacter")], "F", "unknown_organism"),
        ([grew("^No growth in one bottle, cocci in the other")], "F", "unknown_organism"),
        ([grew("^No growth"), grew("^Tested for Candida", code="77202-0^^LN")], "F", "negative"),
        ([grew("^No growth"), grew("^Escherichia coli", code="ORG^^L")], "F", "pending"),
        ([grew("3092008^^SCT", "W")], "C", "cancelled"),
        ([], "X", "cancelled"),
    ],
)
def test_a_blood_culture_is_negative_only_when_it_finally_says_so(segments, status, label):
    message = oru(*segments, request={"f4": "600-7^^LN", "f25": status})
    assert labels(events_of(message)) == [label]


def test_a_general_culture_counts_only_with_a_blood_specimen():
    result = grew("3092008^^SCT", code="6463-4^^LN")
    assert labels(events_of(oru(result, request={"f15": "BLD&Blood&HL70070"}))) == ["pathogen"]
    assert events_of(oru(result, "SPM|1|||UR^Urine")) == []
    assert "may not be blood" in notes_of(oru(result))


def test_a_second_bottle_does_not_replace_the_first():
    bottles = [
        oru(grew(said, code=code), "SPM|1|^S1||BLD", request={"f4": code})
        for said, code in (("112283007^^SCT", "17928-3^^LN"), ("^No growth", "17934-1^^LN"))
    ]
    assert labels(events_of(*bottles)) == ["pathogen"]


def test_adt_messages_open_move_and_close_stays():
    def at(hour):
        return f"20260302{hour:02}00+0000"

    feed = [adt("A01", at(1), "4 WEST"), adt("A02", at(2), "K3^12^A"), adt("A08", at(3), "K3^12^B")]
    site, inside = {"icus": {"k3": "MICU"}}, [("MICU", "12-B", "03-02T02:00", None)]
    assert stays(events_of(*feed, **site)) == inside
    assert stays(events_of(*feed)) == []
    for step, undo in (("A02", "A12"), ("A03", "A13")):
        left = [*feed, adt(step, at(5), "4 WEST")]
        assert stays(events_of(*left, **site)) == [("MICU", "12-B", "03-02T02:00", "03-02T05:00")]
        assert stays(events_of(*left, adt(undo, at(6), "K3^12^B"), **site)) == inside
    assert stays(events_of(*feed, adt("A11", at(7)), **site)) == []


def test_the_site_map_says_which_authority_names_a_patient():
    def who(field, **site):
        return [each.patient for each in events_of(oru(PULSE, patient=field), **site)]

    both = "1^^^SSA^SS~5^^^LAB~7^^^GH&1.2.3&ISO^MR"
    assert who(both) == [Patient("urn:oid:1.2.3", "7")]
    assert who(both, authorities={"lab": ["LAB"], "gh": ["GH"]}) == [Patient("lab", "5")]
    site = {"authorities": {"gh": ["GH"]}, "senders": {"LAB": {"authority": "gh"}}}
    assert who("7", **site) == who(both, **site) == [Patient("gh", "7")]
    assert "[authorities]" in notes_of(oru(PULSE, patient="7^^^OTHER"), **site)
    merge = v2("ADT^A40", "PID|||7^^^GH", "MRG|9^^^LAB~8^^^GH")
    assert [(e.patient, e.into) for e in events_of(merge) if isinstance(e, Merge)] == [
        (Patient("GH", "8"), Patient("GH", "7"))
    ]


def test_a_batch_is_split_and_limits_are_kept():
    one = oru(PULSE).encode()
    batch = b"FHS|^~\\&\rBHS|^~\\&\r" + one + one + b"BTS|2\rFTS|1\r"
    assert [len(events_of(each)) for each in split_messages(batch)] == [1, 1]
    assert "over 10000 segments" in notes_of(oru(*["NTE|1"] * 10_000))
    assert "over 4194304 bytes" in notes_of(oru("NTE|" + "x" * 2**22))
    assert "does not start with an MSH" in notes_of("hello")


def test_the_results_of_a_standing_order_do_not_replace_each_other():
    def daily(*results):
        times = ("202603020800", "202603030800")
        sent = zip(results, times, strict=True)
        return events_of(*(oru(r, order="", time=t, request={"f2": "P1"}) for r, t in sent))

    glucose = daily(obx("2345-7", 90, "mg/dL"), obx("2345-7", 140, "mg/dL"))
    assert in_force_at_last(glucose) == [("glucose", 90), ("glucose", 140)]
    assert labels(daily(grew("3092008^^SCT"), grew("^No growth"))) == ["pathogen", "negative"]
