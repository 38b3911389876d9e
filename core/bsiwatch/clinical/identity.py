"""Which identifier names a patient, once their records have been merged."""

from collections.abc import Iterable, Sequence

from bsiwatch.clinical.events import Event, Merge, Patient


def survivors(merges: Iterable[Merge]) -> dict[Patient, Patient]:
    """Each retired identifier's survivor, from merges in order of arrival.

    A merge points the present survivor of `patient` at the present survivor of `into`, and does
    nothing if they are the same. So repeats and cycles are harmless.
    """
    points_at: dict[Patient, Patient] = {}

    def survivor(patient: Patient) -> Patient:
        chain = []
        while patient in points_at:
            chain.append(patient)
            patient = points_at[patient]
        points_at.update(dict.fromkeys(chain, patient))  # so that no chain is walked twice
        return patient

    for merge in merges:
        if (retired := survivor(merge.patient)) != (kept := survivor(merge.into)):
            points_at[retired] = kept
    return {patient: survivor(patient) for patient in list(points_at)}


def apply_merges(events: Sequence[Event]) -> list[Event]:
    """The events under their patients' surviving identifiers, in order and without the merges."""
    kept = survivors(each for each in events if isinstance(each, Merge))
    return [
        each._replace(patient=kept[each.patient]) if each.patient in kept else each
        for each in events
        if not isinstance(each, Merge)
    ]
