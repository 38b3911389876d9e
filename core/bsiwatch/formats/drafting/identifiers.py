"""Keeping a sample's patient identifiers out of the text that a draft quotes."""

import re

_WORD = re.compile(r"[^\W_]+")
# A UUID or an OID is one token, since its parts would match other numbers by chance.
_TOKEN = re.compile(r"[^\W_]+(?:[-.][^\W_]+)*")
# This finds record and telephone numbers, and dates, that the sample gives nowhere else.
_LONG_NUMBER = re.compile(r"\d(?:[-./: ]?\d){3,}")
_MIN_LENGTH = 2
_MIN_NUMBER_LENGTH = 4  # A shorter number is more likely a bed, a day or a count.
_MASK = "***"


class PatientWords:
    """The names, addresses and numbers of the patients in a sample."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._numbers: set[str] = set()

    def add_words(self, text: str) -> None:
        self._words.update(
            word
            for word in _WORD.findall(text.casefold())
            if len(word) >= (_MIN_NUMBER_LENGTH if word.isdigit() else _MIN_LENGTH)
        )

    def add_number(self, text: str) -> None:
        self.add_words(text)
        self._numbers.update(
            token
            for token in _TOKEN.findall(text.casefold())
            if len(token) >= _MIN_NUMBER_LENGTH and not token.isalpha()
        )

    def mask(self, text: str) -> str:
        """Text without the patients' words, and without any number of four digits or more."""
        masked = _WORD.sub(lambda word: _MASK if self.has_word(word[0]) else word[0], text)
        return _LONG_NUMBER.sub(_MASK, masked)

    def has_number(self, text: str) -> bool:
        """Whether text holds a patient's number. Names are let be: a patient can be a Ward."""
        return any(
            not self._numbers.isdisjoint([token, *token.split("-")])
            for token in _TOKEN.findall(text.casefold())
        )

    def has_word(self, text: str) -> bool:
        return not self._words.isdisjoint(_WORD.findall(text.casefold()))
