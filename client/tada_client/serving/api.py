"""The routes of ``serve``, from which its OpenAPI description is made."""

import asyncio
import secrets
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from tada.federation.connection import RELEASE
from tada.runtime.console import explain, notices
from tada.runtime.errors import TadaError
from tada.runtime.files import write_whole
from tada_client.serving.service import BadImage, ModelInUse, Prediction, Service

TOKEN = Path("keys/serve.token")
SHORTEST_TOKEN = 16
UPLOADS_AT_ONCE, UPLOAD_SECONDS = 8, 120

_FILE = {"schema": {"type": "string", "format": "binary"}}
_KINDS = ("application/octet-stream", "application/dicom", "image/*")
_BODY = {"requestBody": {"required": True, "content": dict.fromkeys(_KINDS, _FILE)}}
_FAULTS = {
    401: "The token is missing or wrong.",
    408: "The upload took too long.",
    413: "The file is too large.",
    415: "The body is a form, and not the file itself.",
    422: "The file cannot be read as one image.",
    503: "A fault at the site, such as a damaged model.",
}


class Fault(BaseModel):
    detail: str


def token_of(site: Path) -> str:
    """The site's token, made on first use and readable only by its owner."""
    if not (path := site / TOKEN).exists():
        write_whole(path, secrets.token_urlsafe(32) + "\n", owner_only=True)
    token = path.read_text("utf-8-sig", "replace").strip()
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise TadaError(
            f"{path} needs a line of {SHORTEST_TOKEN} or more plain characters. Delete it, to get "
            "a new token."
        )
    return token


def application(service: Service, token: str, largest: int) -> FastAPI:
    """It has no pages of documentation, since those would fetch scripts from the internet."""
    app = FastAPI(title="TADA", version=RELEASE, docs_url=None, redoc_url=None)
    uploads = asyncio.Semaphore(UPLOADS_AT_ONCE)

    async def authorise(
        given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
    ) -> None:
        if not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, _FAULTS[401], {"WWW-Authenticate": "Bearer"})

    def guarded(*statuses: int) -> dict[str, Any]:
        faults = {status: {"model": Fault, "description": _FAULTS[status]} for status in statuses}
        return {"dependencies": [Depends(authorise)], "responses": faults}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether the service is up."""
        return {"status": "ok"}

    @app.get("/model", **guarded(401, 503))
    def model() -> ModelInUse:
        """The model in use."""
        return service.describe()

    @app.post(
        "/predict", openapi_extra=_BODY, response_model_exclude_none=True, **guarded(*_FAULTS)
    )
    async def predict(request: Request) -> Prediction:
        """Classify the image or DICOM file that is the body. Nothing of it is kept."""
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise HTTPException(415, f"{_FAULTS[415]} With curl, use --data-binary @FILE.")
        _check_size(int(request.headers.get("content-length", 0)), largest)
        async with uploads:
            with TemporaryDirectory() as folder:
                await _receive(request, upload := Path(folder, "upload"), largest)
                try:
                    return await run_in_threadpool(service.predict, upload)
                except BadImage as error:
                    raise HTTPException(422, str(error)) from error

    @app.exception_handler(TadaError)
    @app.exception_handler(OSError)
    async def at_the_site(_: Request, error: TadaError | OSError) -> JSONResponse:
        notices.print(f"Error: {explain(error)}")
        return JSONResponse({"detail": "A fault at the site. See the service's output."}, 503)

    return app


async def _receive(request: Request, path: Path, largest: int) -> None:
    try:
        with path.open("wb") as file:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for part in request.stream():
                    _check_size(file.tell() + len(part), largest)
                    file.write(part)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, _FAULTS[408]) from error


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise HTTPException(413, f"The file is over the limit of {largest // 10**6} MB (--max-mb).")
