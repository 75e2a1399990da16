"""Define the HTTP routes, and the shapes of their bodies and answers.

The docstrings of the routes and of the pydantic models are what /docs shows to the server's clients.
"""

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
from autoctr_cli.features.encoding.intake import PROBABILITY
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
# A ranking repeats its context for each candidate. All the copies may be this many times `max_body_mb`.
_MAX_CONTEXT_GROWTH = 16
_MAX_DETAIL_CHARACTERS = 1000  # of a refusal, which may quote the input
_MAX_QUOTED_CHARACTERS = 60  # of each key that a refusal names
_MAX_IDEMPOTENCY_KEY_CHARACTERS = 200  # The log of observed rows stores each key.
_MAX_INLINE_ROWS = 8  # Scoring this many rows takes less time than handing them to a thread.


class Rows(BaseModel, extra="forbid"):
    """Rows to score or to observe. Each maps column names to raw values, with null for a missing value."""

    rows: RowList


class Candidates(BaseModel, extra="forbid"):
    """Candidates to rank. Each is scored as a row of the `context`'s values, overridden by its own.

    They are one request, and need neither its id nor positions.

    `top` keeps only that many of the best. `weights` maps labels to numbers, and ranks by the weighted sum
    of their probabilities. By default, all the candidates are ranked by the main label.
    """

    context: Row = {}
    candidates: RowList
    top: Annotated[int, Field(ge=0)] | None = None
    weights: dict[str, Annotated[float, Field(strict=True)]] | None = None


class Probabilities(BaseModel, extra="allow"):
    """The probability of the main label for each row, in the order of the request.

    A multi-label model adds a list named `probability_<label>` for each of its labels.
    """

    probability: list[float]


class Ranking(BaseModel, extra="allow"):
    """The candidates' positions in the request, from 0 and best first, and their probabilities in that order.

    A multi-label model adds a list named `probability_<label>` for each of its labels. If the request has
    `weights`, the list `score` holds the weighted sums.
    """

    order: list[int]
    probability: list[float]


class Observed(BaseModel):
    """The number of rows that added anything to the memory."""

    observed: int


class Health(BaseModel):
    """The id of the model in use, the columns that rows must have, and a multi-label model's labels.

    A model with a live memory also says how far that is behind the latest request.
    """

    model: str
    columns: list[str]
    labels: list[str] = []
    staleness: Staleness | None = None


class Refusal(BaseModel):
    """A message that says what is wrong with the request, and how to fix it."""

    detail: str


def make_app(service: Service, settings: ServeSettings, access: Access, threads: int) -> FastAPI:
    """Build the ASGI app that answers with `service`. It scores on up to `threads` threads at a time."""
    app = _app_without_routes(service, settings, access, threads)
    _add_scoring_routes(app, service, settings, threads)
    _add_updating_routes(app, service, settings)
    _add_monitoring_routes(app, service)
    return app


def _app_without_routes(service: Service, settings: ServeSettings, access: Access, threads: int) -> FastAPI:
    """Set up what all the routes share: the gate, the limits on bodies, refusals and the OpenAPI pages."""
    limits = f"A request may have {settings.max_rows:,} rows and {settings.max_body_mb:g} MB."
    app = FastAPIOffline(
        title="autoctr",
        version=__version__,
        description=limits,
        redoc_url=None,  # ReDoc would fetch a logo from another host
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
    return app


def _add_scoring_routes(app: FastAPI, service: Service, settings: ServeSettings, threads: int) -> None:
    """Add /predict and /rank."""
    scoring = anyio.CapacityLimiter(threads)

    async def answer(http: Request, rows: list[Row], score: Callable[[Bundle], T]) -> T:
        """Call `score` with the model in use: on the event loop if the request is small, or on a thread."""
        _check_row_count(rows, settings)
        if len(rows) <= _MAX_INLINE_ROWS and len(await http.body()) <= SMALL_BODY_BYTES:
            result = service.answer(score)
        else:
            result = await anyio.to_thread.run_sync(service.answer, score, limiter=scoring)
        service.metrics.rows.labels(http.scope["path"]).inc(len(rows))
        return result

    @app.post("/predict")
    async def predict(body: Rows, http: Request) -> Probabilities:
        """Return each row's click probability. Rows that share a request id are scored together."""
        by_label = await answer(http, body.rows, lambda bundle: bundle.predict_impressions(body.rows))
        return Probabilities(**_probability_fields(by_label))

    @app.post("/rank")
    async def rank(body: Candidates, http: Request) -> Ranking:
        """Rank candidates for one context, and return the `top` ones or all of them, best first."""
        return await answer(http, body.candidates, lambda bundle: _ranking(bundle, body, settings))


def _add_updating_routes(app: FastAPI, service: Service, settings: ServeSettings) -> None:
    """Add /observe and /reload. Each has a thread of its own, so neither takes one from scoring."""
    writing = anyio.CapacityLimiter(1)
    loading = anyio.CapacityLimiter(1)

    @app.post("/observe")
    async def observe(
        body: Rows,
        idempotency_key: Annotated[str | None, Header(max_length=_MAX_IDEMPOTENCY_KEY_CHARACTERS)] = None,
    ) -> Observed:
        """Add impressions or outcomes to the model's memory: all of them, or none if one is refused.

        Rows without a label are impressions. An outcome needs only its request, its item and its label.
        A row that the model has already counted adds nothing.
        """
        if not service.observations:
            raise HTTPException(403, "/observe is off. Start the server with observe=true.")
        _check_row_count(body.rows, settings)
        count = await anyio.to_thread.run_sync(service.observe, body.rows, idempotency_key, limiter=writing)
        service.metrics.rows.labels("/observe").inc(count)
        return Observed(observed=count)

    @app.post("/reload", response_model_exclude_defaults=True)
    async def reload() -> Health:
        """Load `model` again. It answers once the new model is in use, or says why the old one stays."""
        await anyio.to_thread.run_sync(service.reload, limiter=loading)
        return _health(service.bundle)


def _add_monitoring_routes(app: FastAPI, service: Service) -> None:
    """Add /health, /metrics, and the probes for a load balancer or Kubernetes."""

    @app.get("/health", response_model_exclude_defaults=True)
    async def health() -> Health:
        """Describe the model in use."""
        return _health(service.bundle)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Return the server's metrics in Prometheus' text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def probe() -> Response:
        """Answer 200 without content or a check of access. The server only listens while it has a model."""
        return Response()

    for path in PROBES:
        app.get(path, response_class=Response, openapi_extra={"security": []})(probe)
        app.head(path, include_in_schema=False)(probe)


def _check_row_count(rows: list[Row], settings: ServeSettings) -> None:
    if len(rows) > settings.max_rows:
        problem = f"The request has {len(rows):,} rows, and {settings.max_rows:,} is the most."
        raise HTTPException(413, f"{problem} Send fewer at a time, or raise max_rows.")


def _health(bundle: Bundle) -> Health:
    is_multi_label = len(bundle.labels) > 1
    return Health(
        model=bundle.id,
        columns=bundle.columns,
        labels=bundle.labels if is_multi_label else [],
        staleness=bundle.staleness,
    )


def _ranking(bundle: Bundle, body: Candidates, settings: ServeSettings) -> Ranking:
    """Score the candidates in their context, and return the answer to /rank."""
    repeated_context_size = len(str(body.context)) * len(body.candidates)
    if repeated_context_size > _MAX_CONTEXT_GROWTH * settings.max_body_mb * 1e6:
        cure = "Send a smaller one or fewer candidates, or raise max_body_mb."
        raise HTTPException(413, f"The context is too large to repeat for each candidate. {cure}")
    ranking = bundle.rank_labels(body.context, body.candidates, body.top, body.weights)
    by_label = dict(zip(bundle.labels, ranking.probabilities.T, strict=True))
    weighted = {"score": ranking.scores.tolist()} if body.weights else {}
    return Ranking(order=ranking.order.tolist(), **_probability_fields(by_label), **weighted)


def _probability_fields(by_label: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return an answer's `probability`, and in a multi-label model also each label's."""
    lists = {f"{PROBABILITY}_{name}": values.tolist() for name, values in by_label.items()}
    main_label = {PROBABILITY: next(iter(lists.values()))}
    return main_label | lists if len(lists) > 1 else main_label


async def _refuse(_: Request, error: Exception) -> Response:
    """Turn an error into an answer in the shape of `Refusal`."""
    if isinstance(error, RequestValidationError | Conflict):
        status = 422
    elif isinstance(error, UserError):
        status = 400
    else:
        status = 503
    detail = _first_problem(error) if isinstance(error, RequestValidationError) else str(error)
    if len(detail) > _MAX_DETAIL_CHARACTERS:  # A message starts with the place and ends with the cure.
        kept = _MAX_DETAIL_CHARACTERS // 2
        detail = f"{detail[:kept]}...{detail[-kept:]}"
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _first_problem(error: RequestValidationError) -> str:
    """Describe the first way in which a request has the wrong shape. FastAPI would repeat the whole input."""
    problem = error.errors()[0]
    if len(problem["loc"]) == 1:  # The body as a whole is at fault.
        return NOT_AN_OBJECT
    place = ".".join(str(part)[:_MAX_QUOTED_CHARACTERS] for part in problem["loc"])
    return f"{place}: {problem['msg']}."


def _with_token(describe: Callable[[], Row]) -> Callable[[], Row]:
    """Wrap the function that builds the OpenAPI description, so that it mentions the bearer token.

    `Gate` checks the token, so FastAPI does not know of it.
    """

    def described() -> Row:
        content = describe()
        content["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return content | {"security": [{"token": []}]}

    return described
