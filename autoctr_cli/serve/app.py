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
from autoctr_cli.data.features.intake import PROBABILITY, ranked
from autoctr_cli.runtime.bundle import Bundle
from autoctr_cli.serve.access import Access
from autoctr_cli.serve.gate import Gate
from autoctr_cli.serve.service import Service

T = TypeVar("T")
Row = dict[str, Any]

_ROUTES = ("/predict", "/rank", "/observe", "/reload", "/health", "/metrics")
_CONTEXT_BODIES = 16  # how far a ranking's rows may outgrow the largest body
_FEW_ROWS = 8  # take less time than handing them to a thread does


class Rows(BaseModel, extra="forbid"):
    """Each row maps column names to raw values. null is a missing one."""

    rows: list[Row]


class Candidates(BaseModel, extra="forbid"):
    """A candidate's row is the context with the candidate's own keys on top."""

    context: Row = {}
    candidates: list[Row]
    top: Annotated[int, Field(ge=0)] | None = None
    weights: dict[str, Annotated[float, Field(strict=True)]] | None = (
        None  # by label; by default the main one
    )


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
    """How many rows were added to the memory."""

    observed: int


class Health(BaseModel):
    """The id of the model in use, the columns that rows must have, and its labels if it has several."""

    model: str
    columns: list[str]
    labels: list[str] = []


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
    app.add_middleware(Gate, _ROUTES, access, settings.max_body_mb, service.metrics)
    for kind in (UserError, RunError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    if access.token:
        app.openapi = _with_token(app.openapi)  # type: ignore[method-assign]
    scoring, writing, loading = (anyio.CapacityLimiter(count) for count in (threads, 1, 1))

    def counted(rows: list[Row]) -> int:
        if len(rows) > settings.max_rows:
            cure = "Send fewer at a time, or raise max_rows."
            raise HTTPException(
                413, f"The request has {len(rows):,} rows, and {settings.max_rows:,} is the most. {cure}"
            )
        return len(rows)

    async def answer(route: str, rows: list[Row], request: Callable[[Bundle], T]) -> T:
        if counted(rows) <= _FEW_ROWS:
            found = service.answer(request)
        else:
            found = await anyio.to_thread.run_sync(service.answer, request, limiter=scoring)
        service.metrics.rows.labels(route).inc(len(rows))
        return found

    @app.post("/predict")
    async def predict(body: Rows) -> Probabilities:
        """Each row's click probability."""
        found = await answer("/predict", body.rows, lambda bundle: bundle.predict_labels(body.rows))
        return Probabilities(**_listed(found, slice(None)))

    @app.post("/rank")
    async def rank(body: Candidates) -> Ranking:
        """The `top` candidates for one context, or all of them in order."""
        if len(str(body.context)) * len(body.candidates) > _CONTEXT_BODIES * settings.max_body_mb * 1e6:
            cure = "Send a smaller one or fewer candidates, or raise max_body_mb."
            raise HTTPException(413, f"The context is too large to repeat for each candidate. {cure}")
        return await answer("/rank", body.candidates, lambda bundle: _ranking(bundle, body))

    @app.post("/observe")
    async def observe(
        body: Rows, idempotency_key: Annotated[str | None, Header(max_length=200)] = None
    ) -> Observed:
        """Add labelled rows to the memory, all or none. A request whose key came before adds none."""
        if not service.observations:
            raise HTTPException(403, "/observe is off. Start the server with observe=true.")
        counted(body.rows)
        count = await anyio.to_thread.run_sync(service.observe, body.rows, idempotency_key, limiter=writing)
        service.metrics.rows.labels("/observe").inc(count)
        return Observed(observed=count)

    @app.post("/reload")
    async def reload() -> Health:
        """Load `model` again. It answers once the new one is in use, or says why the old one stays."""
        await anyio.to_thread.run_sync(service.reload, limiter=loading)
        return await health()

    @app.get("/health")
    async def health() -> Health:
        bundle = service.bundle
        return Health(
            model=bundle.id, columns=bundle.columns, labels=bundle.labels if bundle.labels[1:] else []
        )

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus' text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _ranking(bundle: Bundle, body: Candidates) -> Ranking:
    found = bundle.predict_labels(body.candidates, body.context)
    order, scores = ranked(found, body.top, body.weights)
    weighted = {"score": scores.tolist()} if body.weights else {}
    return Ranking(order=order.tolist(), **_listed(found, order), **weighted)


def _listed(found: dict[str, np.ndarray], order: np.ndarray | slice) -> dict[str, Any]:
    lists = {f"{PROBABILITY}_{name}": each[order].tolist() for name, each in found.items()}
    return {PROBABILITY: next(iter(lists.values()))} | (lists if len(lists) > 1 else {})


async def _refuse(_: Request, error: Exception) -> Response:
    status, detail = 400 if isinstance(error, UserError) else 503, str(error)
    if isinstance(error, Conflict):
        status = 422
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would repeat the whole input
        status, problem = 422, error.errors()[0]
        detail = f"{'.'.join(str(part)[:60] for part in problem['loc'])}: {problem['msg']}."
        if problem["type"] == "json_invalid" or len(problem["loc"]) == 1:
            detail = "The body must be one JSON object, sent with `Content-Type: application/json`."
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _with_token(describe: Callable[[], Row]) -> Callable[[], Row]:
    """The gate checks it, so FastAPI does not know of it."""

    def described() -> Row:
        content = describe()
        content["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return content | {"security": [{"token": []}]}

    return described
