"""What became of a message: its events, and a note on everything else in it."""

import re
from typing import Literal, NamedTuple

from bsiwatch.clinical.events import Event
from bsiwatch.errors import EventError

MAX_NAME_LENGTH = 200
_CONTROL = re.compile(r"[\x00-\x1f]+")

NoteKind = Literal["rejected", "ignored", "assumed", "unmapped"]


class Refusal(EventError):
    """A part of a message cannot be used."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(code, code, detail)


class Note(NamedTuple):
    """A record of a part of a message that was rejected, ignored, assumed or unmapped.

    `part_index` is the index of its segment or resource, from 0. An unmapped note's reason is the
    code. A `routine` note is about a part that no replay could make useful.
    """

    kind: NoteKind
    part_index: int
    reason: str
    detail: str = ""
    routine: bool = False

    def full_text(self) -> str:
        if self.kind == "unmapped":
            return f"the code {self.reason} is not mapped"
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class Translation:
    """The events and notes that one message or document produced.

    `part_indexes` has the index of the segment or resource that each event came from. New events
    and notes get the index in `part_index`. An HL7 v2 message is `unsupported` if it was refused
    for its type, its version or its processing id.
    """

    __slots__ = ("events", "notes", "part_index", "part_indexes", "sender", "unsupported")

    def __init__(self, sender: str | None = None) -> None:
        self.sender = sender
        self.unsupported = False
        self.part_index = 0
        self.events: list[Event] = []
        self.part_indexes: list[int] = []
        self.notes: list[Note] = []

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.part_indexes.append(self.part_index)

    def note(self, kind: NoteKind, reason: str) -> None:
        self.notes.append(Note(kind, self.part_index, reason))

    def skip(self, reason: str) -> None:
        """Note an ignored part, such as an empty value, that is no reason to keep its message."""
        self.notes.append(Note("ignored", self.part_index, reason, routine=True))

    def reject(self, refusal: EventError) -> None:
        self.notes.append(Note("rejected", self.part_index, refusal.code, refusal.detail))

    def rejected(self) -> list[Note]:
        return [note for note in self.notes if note.kind == "rejected"]


def identifier(text: str, what: str) -> str:
    """Return text that identifies something, or raise `Refusal` if it cannot be stored as it is.

    It is never shortened or cleaned, since it might then name something else.
    """
    if len(text) > MAX_NAME_LENGTH or (not text.isprintable() and _CONTROL.search(text)):
        raise Refusal(f"{what} is over {MAX_NAME_LENGTH} characters or holds control characters")
    if "\ufffd" in text:
        raise Refusal(f"{what} is not in the message's character set")
    return text


def label(text: str | None) -> str | None:
    """Clean text that is only displayed, so that it is on one line and short enough to store."""
    if not text:
        return None
    text = text[: 2 * MAX_NAME_LENGTH]
    if not text.isprintable():
        text = _CONTROL.sub(" ", text)
    return text.strip()[:MAX_NAME_LENGTH] or None
