"""Parse a request's JSON body, within limits that keep it from costing much memory or time.

`max_body_mb` alone does not do that: the three bytes `[],` become a Python list of 64 bytes, and every
distinct key is compared with the model's columns.
"""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

import anyio.to_thread
from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

SMALL_BODY_BYTES = 64_000  # Such a body is handled on the event loop, since it cannot block that for long.
NOT_AN_OBJECT = "The body must be one JSON object, sent with `Content-Type: application/json`."

_MAX_DEPTH = 64  # of nested lists and objects: more than rows need, and well below Python's recursion limit
_MAX_KEYS = 20_000  # twice the columns that a file may have
_CONTAINERS_PER_MB = 100_000  # of lists and objects, for each MB of `max_body_mb`


def limited_route_class(max_body_mb: float, workers: int) -> type[APIRoute]:
    """Return a FastAPI route class that parses bodies within the limits, and makes large ones take turns.

    Large bodies are parsed one at a time. Each route holds at most `workers` + 1 of them in parsed form: one
    for each scoring thread, and one that is ready for the next free thread.
    """
    max_containers = int(_CONTAINERS_PER_MB * max_body_mb)
    one_parser = anyio.CapacityLimiter(1)

    class LimitedRequest(Request):
        async def json(self) -> Any:
            body = await self.body()
            if len(body) <= SMALL_BODY_BYTES:
                return _parse(body, max_containers)
            # Parsing holds the interpreter's lock, so a second thread would only keep other clients waiting.
            return await anyio.to_thread.run_sync(_parse, body, max_containers, limiter=one_parser)

    class LimitedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()
            # A body that waits for a worker stays unparsed, since its objects take many times its memory.
            parsed_bodies = asyncio.Semaphore(workers + 1)

            async def handle_limited(request: Request) -> Response:
                request = LimitedRequest(request.scope, request.receive)
                if len(await request.body()) <= SMALL_BODY_BYTES:
                    return await handle(request)
                async with parsed_bodies:
                    return await handle(request)

            return handle_limited if self.body_field else handle

    return LimitedRoute


def _parse(body: bytes, max_containers: int) -> Any:
    """Return the body's content, or raise an `HTTPException` that names the cure."""
    containers = body.count(b"[") + body.count(b"{")  # Brackets in text count too, which spares a scan.
    if containers > max_containers:
        problem = f"The body has more than {max_containers:,} lists and objects."
        raise HTTPException(413, f"{problem} Send fewer rows at a time, or raise max_body_mb.")
    keys: set[str] = set()

    def count_keys(json_object: dict[str, Any]) -> dict[str, Any]:
        """Add a parsed object's keys to those seen, and stop the parser once there are too many."""
        if len(json_object) <= _MAX_KEYS:
            keys.update(json_object)
            if len(keys) <= _MAX_KEYS:
                return json_object
        problem = f"The body has more than {_MAX_KEYS:,} different keys."
        raise HTTPException(413, f"{problem} Send only the columns that /health lists.")

    try:
        content = json.loads(body, object_hook=count_keys)
        is_too_deep = containers > _MAX_DEPTH and _is_deeper_than(_MAX_DEPTH, content)
    except RecursionError:
        is_too_deep = True
    except UnicodeError:
        raise HTTPException(422, "The body must be encoded in UTF-8.") from None
    except ValueError:
        raise HTTPException(422, NOT_AN_OBJECT) from None
    if is_too_deep:
        raise HTTPException(422, f"The body is nested more than {_MAX_DEPTH} levels deep. Flatten it.")
    return content


def _is_deeper_than(depth: int, content: Any) -> bool:
    """Say whether more than `depth` lists and objects lie inside one another."""
    containers: list[Any] = [[content]]  # Each round goes one level deeper.
    for _ in range(depth + 1):
        containers = [
            value
            for container in containers
            for value in (container.values() if isinstance(container, dict) else container)
            if type(value) is dict or type(value) is list
        ]
    return bool(containers)
