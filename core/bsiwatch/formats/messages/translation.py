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
    """`place` counts a message's segments or resources from 0. An unmapped reason is its code."""

    kind: NoteKind
    place: int
    reason: str
    detail: str = ""

    def in_full(self) -> str:
        if self.kind == "unmapped":
            return f"the code {self.reason} is not mapped"
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class Translation:
    """`places` says where each event came from. What is added belongs to the present `place`."""

    __slots__ = ("events", "notes", "place", "places", "sender")

    def __init__(self, sender: str | None = None) -> None:
        self.sender = sender
        self.place = 0
        self.events: list[Event] = []
        self.places: list[int] = []
        self.notes: list[Note] = []

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.places.append(self.place)

    def note(self, kind: NoteKind, reason: str) -> None:
        self.notes.append(Note(kind, self.place, reason))

    def reject(self, refusal: EventError) -> None:
        self.notes.append(Note("rejected", self.place, refusal.code, refusal.detail))

    def rejected(self) -> list[Note]:
        return [each for each in self.notes if each.kind == "rejected"]


def identifier(text: str, what: str) -> str:
    """Text that something is known by. Shortened or cleaned, it might name something else."""
    if len(text) > MAX_NAME_LENGTH or (not text.isprintable() and _CONTROL.search(text)):
        raise Refusal(f"{what} is over {MAX_NAME_LENGTH} characters or holds control characters")
    if "\ufffd" in text:
        raise Refusal(f"{what} is not in the message's character set")
    return text


def label(text: str | None) -> str | None:
    """Text that is only shown, on one line and of a length that can be stored."""
    if not text:
        return None
    text = text[: 2 * MAX_NAME_LENGTH]
    return (text if text.isprintable() else _CONTROL.sub(" ", text)).strip()[
        :MAX_NAME_LENGTH
    ] or None
