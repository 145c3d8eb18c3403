"""Reading as much of a body as is needed, and no more than is allowed."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

from ..base.errors import Malformed
from .own_calls import STARTS_LIKE_JSON


async def read_bounded(
    chunks: AsyncIterable[bytes], limit: int, hold: Callable[[int], Awaitable[None]] | None = None
) -> bytes:
    """`hold` is awaited with the size so far."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise Malformed(f"the reply is larger than {limit} bytes")
        if hold:
            await hold(len(body))
    return bytes(body)


async def peek(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """All of a body that starts like JSON, to just past the limit; of any other, the first chunk."""
    taken, is_json = bytearray(), False
    while len(taken) <= limit and (chunk := await anext(chunks, None)) is not None:
        taken += chunk
        if not (is_json or STARTS_LIKE_JSON.match(chunk)):
            break
        is_json = is_json or b"{" in chunk or b"[" in chunk
    return bytes(taken)


async def rejoined(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    if start:
        yield start
    async for chunk in rest:
        yield chunk
