"""The sections of a draft that are about whom and where records come from."""

import re
from collections import Counter, defaultdict

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.drafting.result_sections import counted
from bsiwatch.formats.drafting.survey import AuthorityUse, Place, SenderUse, Survey
from bsiwatch.formats.drafting.toml_text import Line, Section, quote
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.translation import Translation, label

_WITHHELD = "withheld, since it may identify a patient"
_MAX_SHOWN = 4
_IDENTIFIER_TYPE = re.compile(r"[A-Z]{2,4}")  # Other text there may be a field out of place.


def top_section(survey: Survey) -> Section:
    """What belongs before the first header. A time zone is never suggested."""
    site = survey.site
    lines = [Line("", note) for note in survey.column_notes]
    unzoned = survey.local_table_times + sum(
        use.local_times for name, use in survey.senders.items() if not site.sender(name).timezone
    )
    if unzoned and site.timezone is None:
        advice = "Set timezone here to your IANA zone, such as Europe/Vienna"
        lines.append(
            Line("", f"Times have no UTC offset in {counted(unzoned, 'record')}. {advice}")
        )
    if survey.decimal_commas and site.decimal is None:
        evidence = f"{counted(survey.decimal_commas, 'value')} with a decimal comma"
        lines.append(Line("decimal", evidence, ",", suggested=True))
    return Section("", "", lines)


def icu_section(survey: Survey) -> Section:
    """The places that are not listed as ICUs. Those whose names say ICU are suggested."""
    listed = Directory(survey.site)
    by_name = Directory(SiteMap())
    counts: Counter[tuple[str, bool]] = Counter()
    aliases = defaultdict[str, dict[str, None]](dict)
    for place, count in survey.places.items():
        if survey.site.icus and listed.icu(place.names, Translation()):
            continue
        names = _safe_names(place, survey, by_name)
        icu = next((name for name in names if by_name.icu([name], Translation())), None)
        key = _unit_within(icu, by_name) if icu else next(iter(names), "")
        counts[key, icu is not None] += count
        aliases[key] |= dict.fromkeys(name for name in names if name != key)
    lines = []
    for (key, is_icu), count in sorted(counts.items(), key=lambda item: (not item[0][1], -item[1])):
        others = ", ".join(map(quote, list(aliases[key])[:_MAX_SHOWN]))
        evidence = counted(count, "use") + (f"; also {others}" if others else "")
        lines.append(Line(key, evidence if key else f"{evidence}; {_WITHHELD}", label(key), is_icu))
    advice = (
        "Once any place is listed, only the listed ones are ICUs, so list them all. A suggestion "
        "rests on the name alone: look among the other places for ICUs with other names."
    )
    return Section("icus", advice, lines)


def _safe_names(place: Place, survey: Survey, by_name: Directory) -> list[str]:
    """A place's names that identify no patient. An ICU may share a word with one by chance."""
    words = survey.patient_words
    return [
        name
        for name in place.names
        if not words.has_number(name)
        and (
            name not in place.prose
            or not words.has_word(name)
            or by_name.icu([name], Translation())
        )
    ]


def _unit_within(name: str, by_name: Directory) -> str:
    """The part of a name such as "Main, MICU, 5" that is its unit, if a site map can use that."""
    part = next((part for part in name.split(",") if by_name.icu([part], Translation())), name)
    if unit := label(part):
        directory = Directory(SiteMap(icus={unit: unit}))
        return unit if directory.icu([name], Translation()) else name
    return name


def authority_section(survey: Survey) -> Section:
    """The authorities that are not listed. Those that now name patients are suggested."""
    # A short name is joined to a full one only if it is never given with any other.
    full_names = defaultdict[str, set[str]](set)
    for spellings in survey.authorities:
        for spelling in spellings[1:]:
            full_names[spelling].add(spellings[0])
    uses = defaultdict[str, AuthorityUse](AuthorityUse)
    aliases = defaultdict[str, set[str]](set)
    for spellings, use in survey.authorities.items():
        owners = full_names[spellings[0]]
        name = min(owners) if len(owners) == 1 else spellings[0]
        name = _WITHHELD if survey.patient_words.has_number(name) else name
        uses[name].count += use.count
        uses[name].chosen += use.chosen
        uses[name].kinds |= use.kinds
        aliases[name] |= {spellings[0], *(s for s in spellings if len(full_names[s]) == 1)}
    lines = []
    for name, use in sorted(uses.items(), key=lambda item: _authority_rank(*item)):
        kinds = sorted(kind for kind in use.kinds if _IDENTIFIER_TYPE.fullmatch(kind))
        evidence = counted(use.count, "identifier") + ("" if name else " with no authority")
        evidence += f" of type {', '.join(map(quote, kinds[:_MAX_SHOWN]))}" if kinds else ""
        safe = sorted(
            alias for alias in aliases[name] if not survey.patient_words.has_number(alias)
        )
        value = None if name == _WITHHELD else safe
        lines.append(Line(name, evidence, value, suggested=use.chosen > 0))
    advice = (
        "List whoever issues your record numbers, the preferred one first, before the first real "
        "message: a later change gives patients new identities. If two lines are one authority, "
        "join their spellings in one line, or else one patient becomes two."
    )
    return Section("authorities", advice, lines)


def _authority_rank(name: str, use: AuthorityUse) -> tuple[bool, bool, float, int, str]:
    """The order of preference, which as far as it can keeps the identifier that is chosen now."""
    return not use.chosen, "MR" not in use.kinds, -use.chosen / use.count, -use.count, name


def sender_section(survey: Survey, only_needy: bool) -> Section:
    """The senders, and what each needs. With `only_needy`, the rest are left out."""
    lines = []
    for name, use in sorted(survey.senders.items(), key=lambda item: -item[1].records):
        needs = _sender_needs(name, use, survey.site)
        if needs or not only_needy:
            zone = f"{use.local_times:,} with times that have no UTC offset"
            evidence = "; ".join([counted(use.records, "record"), zone, *needs])
            shown = _WITHHELD if survey.patient_words.has_number(name) else name
            lines.append(Line(shown, evidence if name else f"With no sender's name: {evidence}"))
    advice = (
        "A sender needs an entry only if it differs from the site, with a timezone or an authority "
        "of its own. Give ADT and laboratory feeds a silent_after_minutes."
    )
    return Section("senders", advice, lines)


def _sender_needs(name: str, use: SenderUse, site: SiteMap) -> list[str]:
    needs = []
    if use.local_times and site.sender(name).timezone is None:
        if use.header_offsets:
            needs.append(
                f"MSH-7 has one in {use.header_offsets:,}, which may be its engine's and not its "
                "own: give it a timezone"
            )
        elif site.timezone is None:
            needs.append("it needs a timezone, or the site does")
    if use.bare_identifiers:
        needs.append(f"{counted(use.bare_identifiers, 'record number')} with no authority")
    return needs
