"""Answers to a message. AE and CE mean "never retry", and AR and CR mean "retry"."""

import os
import time
from collections.abc import Sequence

from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.messages.translation import Note

_MAX_ERRORS = 10
_NO_HEADER = ["MSH", "|", "^~\\&", *[""] * 8, "P", "2.5"]
# The conditions of HL7's table 0155 under which an acknowledgement is not sent.
_SILENT_IF_WELL = ("NE", "ER")
_SILENT_IF_NOT = ("NE", "SU")


def acknowledge(message: Message | None, rejected: Sequence[Note]) -> list[bytes]:
    """For a message that is stored: what it could be used for, and itself if any was rejected."""
    silent = _SILENT_IF_NOT if rejected else _SILENT_IF_WELL
    accept, application = _conditions(message)
    codes = [] if application in silent else ["AE" if rejected else "AA"]
    # Where no application acknowledgement follows, the first must carry the bad news.
    if rejected and not codes and accept not in silent:
        codes = ["CE"]
    elif accept not in _SILENT_IF_WELL and (codes or not rejected):
        codes.insert(0, "CA")
    faults = [(each.place, each.in_full()) for each in rejected[:_MAX_ERRORS]]
    return [_answer(message, code, faults if code[1] == "E" else []) for code in codes]


def ask_again(message: Message | None, reason: str) -> list[bytes]:
    """For a message that could not be stored. Empty if its sender wants no such answer."""
    accept, application = _conditions(message)
    if accept in _SILENT_IF_NOT and application in _SILENT_IF_NOT:
        return []
    return [_answer(message, "AR" if accept in _SILENT_IF_NOT else "CR", [(0, reason)])]


def _conditions(message: Message | None) -> tuple[str, str]:
    """MSH-15 and MSH-16. With neither, there is always one answer, from the application."""
    accept, application = (
        (message.text(message.header[15]), message.text(message.header[16]))
        if message
        else ("", "")
    )
    return accept or "NE", application or ("NE" if accept and accept != "NE" else "AL")


def _answer(message: Message | None, code: str, faults: Sequence[tuple[int, str]]) -> bytes:
    header, marks = (message.header, message.delimiters) if message else (_NO_HEADER, "|^~\\&")
    bar, caret, _, escape, ampersand = tuple(marks)
    trigger = message.components(header[9], 2)[1] if message else ""
    version = header[12] or "2.5"
    old = version.startswith(("2.1", "2.2", "2.3", "2.4"))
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
            ord(m): f"{escape}{name}{escape}" for m, name in zip(marks, "FSRET", strict=True)
        }
        escapes |= dict.fromkeys(range(32), " ")
        texts = [
            (f"segment {place + 1}: {text}" if place else text).translate(escapes)
            for place, text in faults
        ]
        segments[1] += bar + texts[0]
        error = (
            ("207", "Application internal error") if code[1] == "R" else ("102", "Data type error")
        )
        for text in texts:
            if old:  # before 2.5, ERR has one field, and its fourth component is the code
                segments.append(f"ERR{bar}{caret * 3}{error[0]}{ampersand}{text}")
            else:
                coded = caret.join((*error, "HL70357"))
                segments.append(bar.join(("ERR", "", "", coded, "E", "", "", "", text)))
    codec = message.codec or "latin-1" if message else "utf-8"
    return ("\r".join(segments) + "\r").encode(codec, "replace")
