import hl7
import pytest

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.hl7v2.acknowledgements import acknowledge, awaits_answer
from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.messages.translation import Refusal, Translation
from tests.support.messages import v2


def outcome(rejected=True, unsupported=False):
    translation = Translation()
    translation.unsupported = unsupported
    translation.part_index = 3
    if rejected:
        translation.reject(Refusal("it is not a number", "x|y"))
    return translation


@pytest.mark.parametrize(
    ("asked", "good", "kept", "unsupported", "too_large"),
    [
        ("|", "AA", "AE", "AR", "AE"),
        ("AL|NE", "CA", "CA", "CR", "CE"),
        ("AL|", "CA", "CA", "CR", "CE"),
        ("NE|AL", "AA", "AE", "AR", "AE"),
        ("AL|AL", "CA AA", "CA AE", "CR", "CE"),
        ("AL|ER", "CA", "CA AE", "CR", "CE"),
        ("AL|SU", "CA AA", "CA", "CR", "CE"),
        ("SU|NE", "CA", "CA", "", ""),
        ("SU|AL", "CA AA", "CA AE", "AR", "AE"),
        ("ER|NE", "", "", "CR", "CE"),
        ("ER|ER", "", "AE", "CR", "CE"),
        ("NE|SU", "AA", "", "", ""),
        ("NE|NE", "", "", "", ""),
    ],
)
def test_codes_follow_msh_15_and_16(asked, good, kept, unsupported, too_large):
    message = Message(v2("ORU^R01", tail=f"|||{asked}", control="c\\T\\1").encode(), SiteMap())

    def codes(translation, stored=True):
        answers = [hl7.parse(ack.decode()) for ack in acknowledge(message, translation, stored)]
        assert all(str(answer.segment("MSA")[2]) == "c\\T\\1" for answer in answers)
        if answers and translation.notes:
            assert answers[-1]["MSA.3"] == "segment 4: it is not a number (x|y)"
            assert answers[-1]["ERR.4"] == ("W" if answers[-1]["MSA.1"] == "CA" else "E")
        return " ".join(answer["MSA.1"] for answer in answers)

    assert codes(outcome(rejected=False)) == good
    assert codes(outcome()) == kept
    assert codes(outcome(unsupported=True)) == unsupported
    assert codes(outcome(), stored=False) == too_large
    assert awaits_answer(message) == bool(good)


@pytest.mark.parametrize(
    ("old", "new", "code"), [("ORU^R01", "", "200"), ("|P|", "|T|", "202"), ("2.5.1", "3", "203")]
)
def test_a_refusal_names_the_field_at_fault(old, new, code):
    message = Message(v2("ORU^R01").replace(old, new).encode(), SiteMap())
    (answer,) = acknowledge(message, outcome(unsupported=True))
    assert hl7.parse(answer.decode())["ERR.3"] == code
