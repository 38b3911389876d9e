"""The parts of a CDS Hooks request that are read. Every other field is ignored."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, model_validator

from bsiwatch.clinical.schema import Name

MAX_FEEDBACK = 100


class HookContext(BaseModel):
    patientId: Name


class HookCall(BaseModel):
    """Every other field is ignored, `fhirServer` and `prefetch` among them."""

    hook: Literal["patient-view"]
    hookInstance: Name
    context: HookContext


class Coding(BaseModel):
    code: Name
    system: str | None = None


class OverrideReason(BaseModel):
    reason: Coding | None = None
    userComment: str | None = None


class AcceptedSuggestion(BaseModel):
    id: Name


class CardFeedback(BaseModel):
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
    feedback: Annotated[list[CardFeedback], Field(max_length=MAX_FEEDBACK)]
