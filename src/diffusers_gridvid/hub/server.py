"""An HTTP server around the handler, for an Inference Endpoint's custom container.

The default container needs transformers 4, and these weights need 5. In the repo's folder, run:
`uvicorn --factory server:create_app`.
"""

import json
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from .handler import EndpointHandler

MAX_BODY_BYTES = 100_000


def create_app(model: Path = Path(__file__).parent) -> Starlette:
    handler = EndpointHandler(str(model))

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def draw(request: Request) -> JSONResponse:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                return JSONResponse({"error": f"A request is at most {MAX_BODY_BYTES:,} bytes."}, 413)
        try:
            return JSONResponse(await run_in_threadpool(handler, json.loads(body)))
        except ValueError as error:
            return JSONResponse({"error": str(error)}, 400)

    return Starlette(routes=[Route("/health", health), Route("/", draw, methods=["POST"])])
