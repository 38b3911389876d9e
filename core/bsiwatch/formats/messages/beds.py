"""The placeholder patient of a result that names only a bed, until its occupant is looked up."""

BED_AUTHORITY = "bsiwatch:bed"


def bed_key(unit: str, bed: str) -> str:
    """The identifier of a bed's placeholder, from its ICU's name and the bed as a stay has it."""
    return f"{unit}|{bed}".casefold()
