"""Answers to a message, by HL7 v2.5 section 2.9. None of them asks for it to be sent again.

Engines put a refused message aside and go on, so one that cannot be stored yet gets no answer.
"""

import os
import time
from collections.abc import Sequence

from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.messages.translation import Note, Translation

_MAX_ERRORS = 10
_DEFAULT_HEADER = ["MSH", "|", "^~\\&", *[""] * 8, "P", "2.5"]
# No acknowledgement is sent under these conditions, from HL7's table 0155.
_SILENT_ON_SUCCESS = ("NE", "ER")
_SILENT_ON_ERROR = ("NE", "SU")


def acknowledge(
    message: Message | None, translation: Translation, stored: bool = True
) -> list[bytes]:
    """The acknowledgements of a message, in order. The last one reports its rejected parts.

    A message that was kept for replay counts as `stored`. One that is too large to keep does not.
    """
    rejected = translation.rejected()
    accept, application = _conditions(message)
    if translation.unsupported or not stored:
        outcome = "R" if translation.unsupported else "E"
        # A message that is not accepted never reaches the application, so one answer is all.
        if accept not in _SILENT_ON_ERROR:
            codes = [f"C{outcome}"]
        else:
            codes = [] if application in _SILENT_ON_ERROR else [f"A{outcome}"]
    else:
        codes = [] if accept in _SILENT_ON_SUCCESS else ["CA"]
        if application not in (_SILENT_ON_ERROR if rejected else _SILENT_ON_SUCCESS):
            codes.append("AE" if rejected else "AA")
    return [_build_ack(message, code, rejected if code == codes[-1] else ()) for code in codes]


def awaits_answer(message: Message | None) -> bool:
    """Whether a message's success is acknowledged, so that its sender would notice no answer."""
    return any(condition not in _SILENT_ON_SUCCESS for condition in _conditions(message))


def _conditions(message: Message | None) -> tuple[str, str]:
    """MSH-15 and MSH-16. With neither, there is always one answer, from the application."""
    accept, application = (
        (message.text(message.header[15]), message.text(message.header[16]))
        if message
        else ("", "")
    )
    return accept or "NE", application or ("NE" if accept and accept != "NE" else "AL")


def _error(message: Message | None, code: str) -> tuple[str, str]:
    """The condition in HL7's table 0357 that goes with an acknowledgement's code."""
    if message is None or code[1] != "R":
        return "102", "Data type error"
    if not message.text(message.header[12]).startswith("2."):
        return "203", "Unsupported version id"
    if message.text(message.header[11]).upper() not in ("P", ""):
        return "202", "Unsupported processing id"
    return "200", "Unsupported message type"


def _build_ack(message: Message | None, code: str, faults: Sequence[Note]) -> bytes:
    header, delimiters = (
        (message.header, message.delimiters) if message else (_DEFAULT_HEADER, "|^~\\&")
    )
    bar, caret, _, escape, ampersand = tuple(delimiters)
    trigger = message.components(header[9], 2)[1] if message else ""
    version = header[12] or "2.5"
    before_2_5 = version.startswith(("2.1", "2.2", "2.3", "2.4"))
    kind = caret.join(("ACK", trigger, "ACK")[: 2 if version[:4] in ("2.3", "2.2") else 3])
    fields = [
        *("MSH", header[2], header[5] or "bsiwatch", header[6], header[3], header[4]),
        *(time.strftime("%Y%m%d%H%M%S+0000", time.gmtime()), "", kind, os.urandom(10).hex()),
        *(header[11] or "P", version),
    ]
    if message and message.codec and header[18]:
        fields += [*[""] * 5, header[18]]
    segments = [bar.join(fields), f"MSA{bar}{code}{bar}{header[10]}"]
    if faults:
        escapes = {
            ord(delimiter): f"{escape}{name}{escape}"
            for delimiter, name in zip(delimiters, "FSRET", strict=True)
        }
        escapes |= dict.fromkeys(range(32), " ")
        texts = [
            (
                (f"segment {fault.part_index + 1}: " if fault.part_index else "")
                + fault.full_text()
            ).translate(escapes)
            for fault in faults[:_MAX_ERRORS]
        ]
        segments[1] += bar + texts[0]
        error = _error(message, code)
        severity = "W" if code == "CA" else "E"
        for text in texts:
            if before_2_5:  # ERR then had one field, whose fourth component is the code.
                segments.append(f"ERR{bar}{caret * 3}{error[0]}{ampersand}{text}")
            else:
                coded = caret.join((*error, "HL70357"))
                segments.append(bar.join(("ERR", "", "", coded, severity, "", "", "", text)))
    codec = message.codec or "latin-1" if message else "utf-8"
    return ("\r".join(segments) + "\r").encode(codec, "replace")
