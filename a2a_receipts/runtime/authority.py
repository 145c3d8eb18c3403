"""Asks a timestamp authority that the user has named. It is sent one hash, and learns nothing else."""

from importlib import import_module

from yarl import URL

from ..base.errors import ConfigError, Malformed, ReceiptsError
from ..verify import tokens
from ..wire.bodies import read_bounded

_SECONDS = 20


class NotStamped(ReceiptsError):
    """The authority gave no usable token. A later try may succeed."""


class Authority:
    def __init__(self, url: str) -> None:
        try:
            self._url = URL(url)
        except (TypeError, ValueError):
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ConfigError("a timestamp authority is named by its http:// or https:// address")
        import_module("aiohttp")  # slow, so neither for those who name no authority, nor later on the event loop

    async def stamp(self, root: bytes) -> bytes:
        """Gives the token. Raises NotStamped."""
        import aiohttp

        (query, nonce), headers = tokens.new_query(root), {"Content-Type": "application/timestamp-query"}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS), trust_env=True) as session,
                session.post(self._url, data=query, headers=headers, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise Malformed(f"it answered with HTTP {response.status}")
                token = await read_bounded(response.content.iter_any(), tokens.TOKEN_BYTES)
            tokens.check_fits(token, root, nonce)
        except (aiohttp.ClientError, OSError, Malformed) as error:
            # Only our own words, since the address may hold a password.
            cause = str(error) if isinstance(error, Malformed) else f"it could not be reached ({type(error).__name__})"
            raise NotStamped(f"the authority at {self._url.host} gave no timestamp: {cause}") from None
        return token
