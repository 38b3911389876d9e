"""Answers to a message. AE and CE mean "never retry", and AR and CR mean "retry"."""

import os
import time
from collections.abc import Sequence

from bsiwatch.formats.hl7v2.message import Message
from bsiwatch.formats.messages.translation import Note

_MAX_ERRORS = 10
_DEFAULT_HEADER = ["MSH", "|", "^~\\&", *[""] * 8, "P", "2.5"]
# No acknowledgement is sent under these conditions, from HL7's table 0155.
_SILENT_ON_SUCCESS = ("NE", "ER")
_SILENT_ON_ERROR = ("NE", "SU")


def acknowledge(message: Message | None, rejected: Sequence[Note]) -> list[bytes]:
    """The acknowledgements for a stored message, which report its rejected parts as errors."""
    silent = _SILENT_ON_ERROR if rejected else _SILENT_ON_SUCCESS
    accept, application = _conditions(message)
    codes = [] if application in silent else ["AE" if rejected else "AA"]
    # Where no application acknowledgement follows, the first must report the errors.
    if rejected and not codes and accept not in silent:
        codes = ["CE"]
    elif accept not in _SILENT_ON_SUCCESS and (codes or not rejected):
        codes.insert(0, "CA")
    faults = [(note.part_index, note.full_text()) for note in rejected[:_MAX_ERRORS]]
    return [_build_ack(message, code, faults if code[1] == "E" else []) for code in codes]


def request_retry(message: Message | None, reason: str) -> list[bytes]:
    """The answer that asks for a retry of an unstored message. Empty if its sender wants none."""
    accept, application = _conditions(message)
    if accept in _SILENT_ON_ERROR and application in _SILENT_ON_ERROR:
        return []
    return [_build_ack(message, "AR" if accept in _SILENT_ON_ERROR else "CR", [(0, reason)])]


def _conditions(message: Message | None) -> tuple[str, str]:
    """MSH-15 and MSH-16. With neither, there is always one answer, from the application."""
    accept, application = (
        (message.text(message.header[15]), message.text(message.header[16]))
        if message
        else ("", "")
    )
    return accept or "NE", application or ("NE" if accept and accept != "NE" else "AL")


def _build_ack(message: Message | None, code: str, faults: Sequence[tuple[int, str]]) -> bytes:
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
            (f"segment {index + 1}: {text}" if index else text).translate(escapes)
            for index, text in faults
        ]
        segments[1] += bar + texts[0]
        error = (
            ("207", "Application internal error") if code[1] == "R" else ("102", "Data type error")
        )
        for text in texts:
            if before_2_5:  # ERR then had one field, whose fourth component is the code.
                segments.append(f"ERR{bar}{caret * 3}{error[0]}{ampersand}{text}")
            else:
                coded = caret.join((*error, "HL70357"))
                segments.append(bar.join(("ERR", "", "", coded, "E", "", "", "", text)))
    codec = message.codec or "latin-1" if message else "utf-8"
    return ("\r".join(segments) + "\r").encode(codec, "replace")
