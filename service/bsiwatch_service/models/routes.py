"""Routes that change which bundles score, and the mode. Each answers once every worker follows."""

from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import APIRouter
from pydantic import Base64Bytes, Field
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from bsiwatch.clinical.schema import Name
from bsiwatch.clinical.times import format_time
from bsiwatch.errors import BundleError
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.errors import Conflict, Unprocessable
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse, Schema
from bsiwatch_service.models import gate
from bsiwatch_service.models.registry import Approval, ModelRegistry
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.settings import Mode
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import until_polled

router = APIRouter(route_class=GuardedRoute, tags=["Models"])
Models = Injected[ModelService]


class BundleFiles(Schema):
    """A bundle's files by name, each in Base64."""

    files: dict[str, Base64Bytes]


class NewApproval(Schema):
    """An approval to record.

    `approver` answers for the bundle going live, and for its data being this site's.
    """

    approver: Name
    note: Annotated[str, Field(max_length=1000)] | None = None


class NewMode(Schema):
    """The mode to change to."""

    mode: Mode


class ListedModel(Schema):
    """One bundle of the service.

    `obstacles` says why it could not be live, and is empty if it could. `warnings` says what is
    wrong with a bundle that is live nonetheless. Of its inputs, `unavailable` lists those that it
    averages out, and `never_arrived` the others that no patient here has ever had.
    """

    model: str
    role: str
    outcome: str
    stand_in: bool
    approval: Approval | None
    obstacles: list[str]
    warnings: list[str]
    unavailable: list[str]
    never_arrived: list[str]


class ListedModels(Schema):
    """The mode, and every bundle that the service has."""

    mode: Mode
    champion: str
    models: list[ListedModel]


@router.get("/v1/models", response_model=ListedModels, **route_options("monitor"))
async def get_models(models: Models) -> Response:
    """The bundle in service, its challengers, and those that it could be rolled back to."""
    models.champion()
    return await _listing(models, models.registry)


@router.post(
    "/v1/models",
    response_model=ListedModels,
    **route_options("admin", 400, 409, 413, 422),
)
async def post_model(caller: Caller, models: Models, sent: BundleFiles) -> Response:
    """Add a bundle as a challenger. It scores each hour from now on, and nobody is shown it."""
    try:
        scorer = await run_in_threadpool(models.cache.open, sent.files)
    except BundleError as error:
        raise Unprocessable(f"the bundle cannot be used: {error}") from None
    model = scorer.metadata.model
    return await _change(
        caller, models, "add_model", lambda registry: registry.with_challenger(model), [scorer]
    )


@router.post("/v1/models/rollback", response_model=ListedModels, **route_options("admin", 409))
async def post_rollback(caller: Caller, models: Models) -> Response:
    """Return to the bundle that was in service before this one."""
    return await _change(caller, models, "roll_back", ModelRegistry.rolled_back)


@router.delete(
    "/v1/models/{model}", response_model=ListedModels, **route_options("admin", 404, 409, 422)
)
async def delete_model(caller: Caller, models: Models, model: str) -> Response:
    """Stop a challenger. Its scores stay in the archive."""
    return await _change(
        caller,
        models,
        "remove_model",
        lambda registry: registry.without_challenger(registry.find(model)),
    )


@router.post(
    "/v1/models/{model}/promote",
    response_model=ListedModels,
    **route_options("admin", 404, 409, 422),
)
async def post_promotion(caller: Caller, models: Models, model: str) -> Response:
    """Put a challenger in service. In live mode it must have been approved."""
    return await _change(
        caller, models, "promote_model", lambda registry: registry.promoted(registry.find(model))
    )


@router.post(
    "/v1/models/{model}/approve",
    response_model=ListedModels,
    **route_options("admin", 400, 404, 409, 413, 422),
)
async def post_approval(caller: Caller, models: Models, model: str, sent: NewApproval) -> Response:
    """Record who approves a bundle for live mode, on the evaluation in its report."""
    scorer = await models.cache.load(models.registry.find(model))
    bundle = scorer.bundle
    if reasons := await models.gate.approval_blockers(scorer):
        raise Conflict(f"{bundle.model} cannot be approved: {'; '.join(reasons)}")
    approval = Approval(
        **sent.model_dump(),
        by=caller.name,
        at=format_time(wall_time()),
        report_sha256=gate.report_digest(bundle),
    )
    return await _change(
        caller, models, "approve_model", lambda registry: registry.approved(bundle.model, approval)
    )


@router.put(
    "/v1/mode",
    response_model=ListedModels,
    **route_options("admin", 400, 409, 413, 422),
)
async def put_mode(caller: Caller, models: Models, sent: NewMode) -> Response:
    """Go live, if the bundle in service may, or return to shadow, which nothing can refuse."""
    return await _change(caller, models, "set_mode", lambda registry: registry.in_mode(sent.mode))


async def _change(
    caller: Principal,
    models: ModelService,
    action: str,
    how: Callable[[ModelRegistry], ModelRegistry],
    adding: Sequence[Scorer] = (),
) -> Response:
    registry = await models.change(caller.name, action, how, adding)
    await until_polled()
    return await _listing(models, registry)


async def _listing(models: ModelService, registry: ModelRegistry) -> Response:
    listed = []
    for model in registry.kept():
        scorer = await models.cache.load(model)
        verdict = await models.verdict(model, registry)
        role = "challenger" if model in registry.challengers else "former"
        listed.append(
            ListedModel(
                model=model,
                role="champion" if model == registry.champion else role,
                outcome=scorer.metadata.outcome,
                stand_in=scorer.metadata.stand_in,
                approval=registry.approvals.get(model),
                obstacles=verdict.blockers,
                warnings=verdict.warnings,
                unavailable=list(scorer.averaged_out),
                never_arrived=models.arrivals.never_arrived(scorer),
            )
        )
    answer = ListedModels(mode=registry.mode, champion=registry.champion, models=listed)
    return JsonResponse(answer)
