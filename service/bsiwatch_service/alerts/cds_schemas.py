"""The parts of a CDS Hooks request that are read. Every other field is ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from bsiwatch.clinical.schema import Name

MAX_FEEDBACK = 100


class HookContext(BaseModel):
    """The patient whose chart is open."""

    patientId: Name


class HookCall(BaseModel):
    """A `patient-view` call.

    Of `prefetch`, only the identifiers of `patient` are read. `fhirServer` is never called.
    """

    hook: Literal["patient-view"]
    hookInstance: Name
    context: HookContext
    prefetch: dict[str, Any] | None = None


class Coding(BaseModel):
    """A code and the system that defines it."""

    code: Name
    system: str | None = None


class OverrideReason(BaseModel):
    """Why a clinician overrode a card."""

    reason: Coding | None = None
    userComment: str | None = None


class AcceptedSuggestion(BaseModel):
    """A card's suggestion that a clinician accepted."""

    id: Name


class CardFeedback(BaseModel):
    """What a clinician did with one card."""

    card: Name
    outcome: Literal["accepted", "overridden"]
    outcomeTimestamp: Name
    acceptedSuggestions: list[AcceptedSuggestion] = []
    overrideReason: OverrideReason | None = None

    @model_validator(mode="after")
    def _names_what_was_accepted(self) -> "CardFeedback":
        if self.outcome == "accepted" and not self.acceptedSuggestions:
            raise ValueError("an accepted card needs its acceptedSuggestions")
        return self


class Feedback(BaseModel):
    """An EHR's report of what clinicians did with cards."""

    feedback: Annotated[list[CardFeedback], Field(max_length=MAX_FEEDBACK)]
