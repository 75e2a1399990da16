"""The routes, with the shapes of their bodies and answers."""

import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import anyio.to_thread
import numpy as np
from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from autoctr_cli import __version__
from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.core.errors import Conflict, RunError, UserError
from autoctr_cli.features.encoding.intake import PROBABILITY, ranked
from autoctr_cli.features.memory.notices import Staleness
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.server.access import Access
from autoctr_cli.serving.server.bodies import NOT_AN_OBJECT, SMALL_BODY_BYTES, limited_route_class
from autoctr_cli.serving.server.gate import PROBES, Gate
from autoctr_cli.serving.server.service import Service

T = TypeVar("T")
Row = dict[str, Any]
# Without `fail_fast`, pydantic describes every bad item, and only the first is reported.
RowList = Annotated[list[Row], Field(fail_fast=True)]

_ROUTES = ("/predict", "/rank", "/observe", "/reload", "/health", "/metrics")
_CONTEXT_BODIES = 16  # how far a ranking's rows may outgrow the largest body
_MAX_DETAIL_CHARACTERS = 1000  # of a refusal, which may quote the input
_FEW_ROWS = 8  # take less time than handing them to a thread does


class Rows(BaseModel, extra="forbid"):
    """Each row maps column names to raw values. null is a missing one."""

    rows: RowList


class Candidates(BaseModel, extra="forbid"):
    """A candidate's row is the context with the candidate's own keys on top."""

    context: Row = {}
    candidates: RowList
    top: Annotated[int, Field(ge=0)] | None = None
    # By label. Without them, the main label ranks.
    weights: dict[str, Annotated[float, Field(strict=True)]] | None = None


class Probabilities(BaseModel, extra="allow"):
    """One for each row, in order. With several labels, `probability_<label>` has each one's."""

    probability: list[float]


class Ranking(BaseModel, extra="allow"):
    """Positions among the candidates, best first, and their probabilities in that order.

    With several labels, `probability_<label>` has each one's. With `weights`, `score` has the weighted sums.
    """

    order: list[int]
    probability: list[float]


class Observed(BaseModel):
    """How many rows added anything to the memory."""

    observed: int


class Health(BaseModel):
    """The id of the model in use, the columns that rows must have, and its labels if it has several.

    A model with a live memory also says how far that is behind the latest request.
    """

    model: str
    columns: list[str]
    labels: list[str] = []
    staleness: Staleness | None = None


class Refusal(BaseModel):
    """What is wrong, and the cure."""

    detail: str


def make_app(service: Service, settings: ServeSettings, access: Access, threads: int) -> FastAPI:
    limits = f"A request may have {settings.max_rows:,} rows and {settings.max_body_mb:g} MB."
    app = FastAPIOffline(
        title="autoctr",
        version=__version__,
        description=limits,
        redoc_url=None,  # it fetches a logo from another host
        responses={"4XX": {"model": Refusal}},
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"auto_configure": False},
    )
    app.router.route_class = limited_route_class(settings.max_body_mb, threads)
    app.add_middleware(Gate, _ROUTES, access, settings.max_body_mb, service.metrics)
    for kind in (UserError, RunError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    if access.token:
        app.openapi = _with_token(app.openapi)  # type: ignore[method-assign]
    scoring = anyio.CapacityLimiter(threads)
    writing = anyio.CapacityLimiter(1)
    loading = anyio.CapacityLimiter(1)

    def check_row_count(rows: list[Row]) -> None:
        if len(rows) > settings.max_rows:
            problem = f"The request has {len(rows):,} rows, and {settings.max_rows:,} is the most."
            raise HTTPException(413, f"{problem} Send fewer at a time, or raise max_rows.")

    async def answer(http: Request, rows: list[Row], score: Callable[[Bundle], T]) -> T:
        check_row_count(rows)
        if len(rows) <= _FEW_ROWS and len(await http.body()) <= SMALL_BODY_BYTES:
            result = service.answer(score)
        else:
            result = await anyio.to_thread.run_sync(service.answer, score, limiter=scoring)
        service.metrics.rows.labels(http.scope["path"]).inc(len(rows))
        return result

    @app.post("/predict")
    async def predict(body: Rows, http: Request) -> Probabilities:
        """Each row's click probability."""
        by_label = await answer(http, body.rows, lambda bundle: bundle.predict_labels(body.rows))
        return Probabilities(**_listed(by_label, slice(None)))

    @app.post("/rank")
    async def rank(body: Candidates, http: Request) -> Ranking:
        """The `top` candidates for one context, or all of them in order."""
        return await answer(http, body.candidates, lambda bundle: _ranking(bundle, body, settings))

    @app.post("/observe")
    async def observe(
        body: Rows, idempotency_key: Annotated[str | None, Header(max_length=200)] = None
    ) -> Observed:
        """Add labelled rows to the memory, all or none. A row that has been counted adds nothing."""
        if not service.observations:
            raise HTTPException(403, "/observe is off. Start the server with observe=true.")
        check_row_count(body.rows)
        count = await anyio.to_thread.run_sync(service.observe, body.rows, idempotency_key, limiter=writing)
        service.metrics.rows.labels("/observe").inc(count)
        return Observed(observed=count)

    @app.post("/reload", response_model_exclude_defaults=True)
    async def reload() -> Health:
        """Load `model` again. It answers once the new one is in use, or says why the old one stays."""
        await anyio.to_thread.run_sync(service.reload, limiter=loading)
        return await health()

    @app.get("/health", response_model_exclude_defaults=True)
    async def health() -> Health:
        bundle = service.bundle
        return Health(
            model=bundle.id,
            columns=bundle.columns,
            labels=bundle.labels if bundle.labels[1:] else [],
            staleness=bundle.staleness,
        )

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus' text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def probe() -> Response:
        """200 without content, for anyone. The server only listens while it has a model to answer with."""
        return Response()

    for path in PROBES:
        app.get(path, response_class=Response, openapi_extra={"security": []})(probe)
        app.head(path, include_in_schema=False)(probe)

    return app


def _ranking(bundle: Bundle, body: Candidates, settings: ServeSettings) -> Ranking:
    if len(str(body.context)) * len(body.candidates) > _CONTEXT_BODIES * settings.max_body_mb * 1e6:
        cure = "Send a smaller one or fewer candidates, or raise max_body_mb."
        raise HTTPException(413, f"The context is too large to repeat for each candidate. {cure}")
    by_label = bundle.predict_labels(body.candidates, body.context)
    order, scores = ranked(by_label, body.top, body.weights)
    weighted = {"score": scores.tolist()} if body.weights else {}
    return Ranking(order=order.tolist(), **_listed(by_label, order), **weighted)


def _listed(by_label: dict[str, np.ndarray], order: np.ndarray | slice) -> dict[str, Any]:
    lists = {f"{PROBABILITY}_{name}": values[order].tolist() for name, values in by_label.items()}
    return {PROBABILITY: next(iter(lists.values()))} | (lists if len(lists) > 1 else {})


async def _refuse(_: Request, error: Exception) -> Response:
    status = 400 if isinstance(error, UserError) else 503
    detail = str(error)
    if isinstance(error, Conflict):
        status = 422
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would repeat the whole input
        status = 422
        problem = error.errors()[0]
        detail = f"{'.'.join(str(part)[:60] for part in problem['loc'])}: {problem['msg']}."
        if len(problem["loc"]) == 1:
            detail = NOT_AN_OBJECT
    if len(detail) > _MAX_DETAIL_CHARACTERS:  # The place is at its start, and the cure at its end.
        kept = _MAX_DETAIL_CHARACTERS // 2
        detail = f"{detail[:kept]}...{detail[-kept:]}"
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _with_token(describe: Callable[[], Row]) -> Callable[[], Row]:
    """The gate checks it, so FastAPI does not know of it."""

    def described() -> Row:
        content = describe()
        content["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return content | {"security": [{"token": []}]}

    return described
