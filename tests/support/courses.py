"""Made-up hospital courses with their true census, as three kinds of feed tell them."""

from dataclasses import dataclass, field, replace

from bsiwatch.clinical.times import MINUTE, format_time, parse_time
from tests.support.messages import OID, concept, encounter, person, segment, v2, v2_time

ICUS = ("MICU", "SICU")
UNITS = ("ED", "WARD", "THEATRE", *ICUS, *ICUS)


@dataclass(frozen=True)
class Visit:
    """`places` has each (time, unit, bed) so far."""

    patient: str
    number: str
    places: tuple
    end: int | None = None


@dataclass(frozen=True)
class Step:
    """One thing that happened. `visits` are as it leaves them, and `before` as it found them."""

    kind: str
    time: int
    visits: tuple
    before: tuple = ()


@dataclass
class Hospital:
    random: object
    now: int = parse_time("2026-03-02T00:00:00Z")
    visits: dict = field(default_factory=dict)
    count: int = 0

    def census(self):
        return {
            visit.patient: visit.places[-1][1:]
            for visit in self.visits.values()
            if visit.end is None and visit.places[-1][1] in ICUS
        }

    def next_steps(self):
        """Return what happens next. Only after all of it need a feed's census be the true one."""
        self.now += self.random.choice([1, 20, 600, 2000]) * MINUTE
        present = [key for key, visit in self.visits.items() if visit.end is None]
        if len(present) < 2 or self.random.random() < 0.1:
            visit = Visit(self._new("P"), self._new("V"), (self._place(),))
            self.visits[visit.patient] = visit
            return [Step("admit", self.now, (visit,))]
        key, other = self.random.sample(present, 2)
        visit = self.visits[key]
        kinds = ["transfer", "transfer", "update", "swap", "discharge", "renumber", "merge"]
        kind = self.random.choice([*kinds, "wrong transfer", "wrong discharge", "duplicate"])
        later = self.now + 5 * MINUTE
        moved = replace(visit, places=(*visit.places, self._place()))
        left = replace(visit, end=self.now)
        if kind == "swap":
            pair = (visit, self.visits[other])
            after = [
                replace(one, places=(*one.places, (self.now, *two.places[-1][1:])))
                for one, two in (pair, pair[::-1])
            ]
            self.visits[key], self.visits[other] = after
            return [Step(kind, self.now, tuple(after))]
        if kind.startswith("wrong"):
            kind = kind.removeprefix("wrong ")
            wrong = moved if kind == "transfer" else left
            steps = [
                Step(kind, self.now, (wrong,)),
                Step(f"undo {kind}", later, (visit,), (wrong,)),
            ]
        elif kind == "duplicate":
            twin = Visit(self._new("P"), self._new("V"), (self._place("MICU"),))
            steps = [
                Step("admit", self.now, (twin,)),
                Step("discharge", later - MINUTE, (replace(twin, end=later - MINUTE),)),
                Step("merge", later, (visit,), (twin,)),
            ]
        else:
            self.visits[key] = {
                "discharge": left,
                "renumber": replace(visit, number=self._new("V")),
                "merge": replace(visit, patient=self._new("P")),
            }.get(kind, moved)
            return [Step(kind, self.now, (self.visits[key],), (visit,))]
        self.now = later
        return steps

    def _new(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def _place(self, unit=None):
        return self.now, unit or self.random.choice(UNITS), self._new("")


_TRIGGERS = {"admit": "A01", "transfer": "A02", "update": "A08", "swap": "A17", "discharge": "A03"}
_TRIGGERS |= {"undo transfer": "A12", "undo discharge": "A13", "renumber": "A50", "merge": "A40"}


def as_v2(step):
    segments = [segment("EVN", f2=v2_time(step.time))]
    for visit in step.visits:
        segments.append(segment("PID", f3=f"{visit.patient}^^^&{OID}&ISO", f7="19580314", f8="F"))
        if step.kind in ("merge", "renumber"):
            (old,) = step.before
            segments.append(segment("MRG", f1=f"{old.patient}^^^&{OID}&ISO", f5=old.number))
        _, unit, bed = visit.places[-1]
        times = {"f44": v2_time(visit.places[0][0]), "f45": v2_time(visit.end)}
        segments.append(segment("PV1", f2="I", f3=f"{unit}^^{bed}", f19=visit.number, **times))
    return v2(f"ADT^{_TRIGGERS[step.kind]}", *segments, sent=v2_time(step.time)).encode()


def as_json(step):
    events = []
    for visit in step.visits:
        named = {"patient": visit.patient, "time": format_time(step.time)}
        if step.kind == "merge":
            retired = {"patient": step.before[0].patient, "into": {"patient": visit.patient}}
            return [{"type": "merge", **named, **retired}]
        _, unit, bed = visit.places[-1]
        kind = step.kind.removeprefix("undo ").replace("swap", "transfer")
        event = {"type": "movement", **named, "visit": visit.number, "kind": kind}
        event |= {"icu": unit in ICUS, "location": unit, "bed": bed, "recorded_at": named["time"]}
        if step.kind.startswith("undo"):
            (wrong,) = step.before
            event |= {"cancelled": True, "time": format_time(wrong.end or wrong.places[-1][0])}
        if kind == "renumber":
            event["prior_visit"] = step.before[0].number
        events.append(event)
    return events


def as_fhir(step, whole_history):
    """Without `whole_history`, an Encounter names only where the patient is now."""
    meta = {"lastUpdated": format_time(step.time)}
    if step.kind == "merge":
        link = {"type": "replaces", "other": {"reference": f"Patient/{step.before[0].patient}"}}
        return [person(step.visits[0].patient, link=[link], meta=meta)]
    resources = []
    for visit in step.visits:
        locations = []
        ends = [time for time, _, _ in visit.places[1:]] + [None]
        for (start, unit, bed), end in zip(visit.places, ends, strict=True):
            period = {"start": format_time(start)} | ({"end": format_time(end)} if end else {})
            dated = {"period": period} if whole_history else {}
            if whole_history or end is None:
                bed_type = concept("bd", "urn:places")
                locations.append({"location": {"display": unit}, **dated})
                locations.append({"location": {"display": bed}, "physicalType": bed_type, **dated})
        times = {
            "start": format_time(visit.places[0][0]),
            "end": visit.end and format_time(visit.end),
        }
        resources.append(
            encounter(*locations, patient=visit.patient, id=visit.number, meta=meta, **times)
        )
    if step.kind == "renumber":
        resources.append(resources[0] | {"id": step.before[0].number, "status": "entered-in-error"})
    return resources


def near_order(random, messages, delivered):
    """Return these messages a little out of order, with resends of any that went before."""
    due = sorted(enumerate(messages), key=lambda pair: pair[0] + random.uniform(0, 2.5))
    sent = []
    for _, message in due:
        delivered.append(message)
        sent += [message, *random.choices(delivered, k=random.choice([0, 0, 1, 2]))]
    return sent
