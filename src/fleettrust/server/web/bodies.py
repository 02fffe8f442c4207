"""Reading what a request carries, only once its sender is known and only up to a limit."""

from collections.abc import AsyncIterator, Awaitable, Callable
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from fleettrust.errors import InvalidInput
from fleettrust.identity.encoding import parse_json
from fleettrust.server.web.access import token_of
from fleettrust.tables.source import Upload

LARGEST_ANONYMOUS_BODY = 4 * 2**10
LARGEST_JSON = 4 * 2**20
LARGEST_UPLOAD = 128 * 2**20


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt field is an error, and never passes for its default."""


def json_reader(shape: type) -> Callable[[Request], Awaitable[Any]]:
    async def read(request: Request) -> Any:
        limit = LARGEST_JSON if token_of(request) else LARGEST_ANONYMOUS_BODY
        content = b"".join([chunk async for chunk in _chunks(request, limit)])
        if rb"\u0000" in content.replace(rb"\\", b""):  # PostgreSQL cannot hold one
            raise InvalidInput("The body has a NUL character")
        return parse_json(content or b"{}", shape, "The body")

    return read


async def _upload(
    request: Request,
    filename: Annotated[str, Query(max_length=255, description="What messages call the file.")] = "upload",
) -> AsyncIterator[Upload]:
    if request.headers.get("Content-Type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, as `curl --data-binary @FILE` does.")
    with SpooledTemporaryFile(2**20) as file:
        async for chunk in _chunks(request, LARGEST_UPLOAD):
            await run_in_threadpool(file.write, chunk)
        file.seek(0)
        yield Upload(filename, file)


File = Annotated[Upload, Depends(_upload)]


async def _chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    too_large = HTTPException(413, f"The body is larger than {limit:,} bytes.", {"Connection": "close"})
    if int(request.headers.get("Content-Length", 0)) > limit:
        raise too_large
    received = 0
    try:
        async for chunk in request.stream():
            if (received := received + len(chunk)) > limit:
                raise too_large
            yield chunk
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
