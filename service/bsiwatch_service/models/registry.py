"""The bundle in service, its challengers and the mode, and each way in which they can change."""

from typing import Self

from pydantic import BaseModel, ConfigDict

from bsiwatch_service.errors import Conflict, NotFound
from bsiwatch_service.settings import Mode

MAX_CHALLENGERS = 3
MAX_FORMER = 5


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class Approval(_Part):
    """A bundle's approval for live mode.

    `approver` answers for the bundle, and for its data being this site's. `by` recorded it.
    """

    approver: str
    note: str | None
    by: str
    at: str
    report_sha256: str


class StartOptions(_Part):
    """What `serve` was last started with, each bundle by the name that its scores carry."""

    model: str | None = None
    challengers: tuple[str, ...] = ()
    mode: Mode | None = None


class ModelRegistry(_Part):
    """The champion, its challengers, the mode and the approvals.

    `former` lists the champions before this one, the latest last.
    """

    champion: str
    challengers: tuple[str, ...] = ()
    former: tuple[str, ...] = ()
    mode: Mode = "shadow"
    approvals: dict[str, Approval] = {}
    flags: StartOptions = StartOptions()

    def scoring(self) -> tuple[str, ...]:
        return (self.champion, *self.challengers)

    def kept(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.scoring(), *self.former)))

    def find(self, name: str) -> str:
        """Return a bundle by its full name, or by the part before the @ if only one has that."""
        matches = [model for model in self.kept() if name in (model, model.partition("@")[0])]
        if len(matches) > 1:
            raise Conflict(f"several bundles are called {name}: say {' or '.join(matches)}")
        if not matches:
            raise NotFound(f"the service has no such bundle; it has {', '.join(self.kept())}")
        return matches[0]

    def with_challenger(self, model: str) -> Self:
        if model in self.scoring():
            return self
        if len(self.challengers) >= MAX_CHALLENGERS:
            raise Conflict(f"there are already {MAX_CHALLENGERS} challengers: remove one first")
        return self._with(challengers=(*self.challengers, model))

    def without_challenger(self, model: str) -> Self:
        if model == self.champion:
            raise Conflict(f"{model} is in service: promote another bundle first")
        return self._with(challengers=tuple(other for other in self.challengers if other != model))

    def promoted(self, model: str) -> Self:
        if model == self.champion:
            return self
        return self._with_champion(model, (*self.former, self.champion)[-MAX_FORMER:])

    def rolled_back(self) -> Self:
        if not self.former:
            raise Conflict("no bundle was in service before this one")
        return self._with_champion(self.former[-1], self.former[:-1])

    def approved(self, model: str, approval: Approval) -> Self:
        return self._with(approvals=self.approvals | {model: approval})

    def in_mode(self, mode: Mode) -> Self:
        return self._with(mode=mode)

    def started_with(self, flags: StartOptions) -> Self:
        """Apply the flags of `serve`.

        Only a flag that differs from the last start's counts, so a restart undoes nothing. Shadow
        mode is the exception: whoever asks for it always gets it.
        """
        before = self.flags
        registry = self._with(flags=flags)
        for model in set(before.challengers) - set(flags.challengers) - {self.champion}:
            registry = registry.without_challenger(model)
        if flags.model not in (None, before.model):
            registry = registry.promoted(flags.model or "")
            if self.champion not in (*flags.challengers, registry.champion):
                registry = registry.without_challenger(self.champion)
        for model in flags.challengers:
            if model not in before.challengers:
                registry = registry.with_challenger(model)
        if flags.mode == "shadow" or (flags.mode == "live" and before.mode != "live"):
            return registry.in_mode(flags.mode)
        return registry

    def _with_champion(self, model: str, former: tuple[str, ...]) -> Self:
        """Change the champion. The old one goes on scoring as a challenger, for comparison."""
        others = [other for other in self.challengers if other != model]
        challengers = (*others, self.champion)[:MAX_CHALLENGERS]
        return self._with(champion=model, challengers=challengers, former=former)

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)
