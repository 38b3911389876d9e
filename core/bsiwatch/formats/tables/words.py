"""The words that tables use for a sex, a status or a variable."""

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.schema import CultureStatus, Sex
from bsiwatch.clinical.site_map import Code, SiteMap
from bsiwatch.formats.tables.files import plain

_SEXES: dict[str, Sex] = {"f": "female", "female": "female", "m": "male", "male": "male"}
_SEXES |= {"": "unknown", "u": "unknown", "unknown": "unknown", "o": "unknown", "other": "unknown"}
_STATUSES: dict[str, CultureStatus] = {
    "pending": "pending",
    "preliminary": "preliminary",
    "final": "final",
    "corrected": "corrected",
    "amended": "corrected",
    "retracted": "retracted",
    "entered_in_error": "retracted",
    "cancelled": "cancelled",
    "canceled": "cancelled",
}


class WordLookup:
    """Maps a table's words to sexes, statuses and variables.

    Each method gives None for a word that neither we nor the site map know.
    """

    def __init__(self, site: SiteMap, catalogue: Catalogue) -> None:
        self._sexes = _SEXES | {plain(word): sex for word, sex in site.sex.items()}
        self._statuses = _STATUSES | {plain(word): status for word, status in site.status.items()}
        self._exact = site.codes
        self._codes = {plain(variable.name): Code(variable=variable.name) for variable in catalogue}
        spellings = [plain(local) for local in site.codes]
        # Codes that differ only in case, such as "Mg" and "MG", must be written exactly.
        self._codes |= {
            plain(local): code
            for local, code in site.codes.items()
            if spellings.count(plain(local)) == 1
        }

    def sex(self, word: str | None) -> Sex | None:
        return self._sexes.get(plain(word or ""))

    def status(self, word: str) -> CultureStatus | None:
        return self._statuses.get(plain(word))

    def code(self, word: str) -> Code | None:
        return self._exact.get(word) or self._codes.get(plain(word))
