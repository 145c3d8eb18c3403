"""Asking an OpenID Connect provider who a person is. Authlib does the protocol and checks the ID tokens.

Nothing is cached: the provider's endpoints and keys are read for each question, so a rotation takes effect at once.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuthError
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client

from ...wire.bodies import read_bounded
from ..config import tls_context
from .config import DeskLimits, SignOnSettings, is_protected
from .members import Claims, Disowned, ProviderFailing, Tokens

_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint")
_SCOPES = ("profile", "email", "offline_access")
# The standard has only the first, but providers also refuse a closed account's refresh token in these words.
_REFRESH_REFUSALS = ("invalid_grant", "invalid_request", "access_denied", "interaction_required", "login_required")


class _Client(AsyncOAuth2Mixin, AsyncOpenIDMixin, BaseApp[Any]):
    client_cls = AsyncOAuth2Client


class Provider:
    """Each method raises Disowned if the provider refuses the person, and ProviderFailing for any other fault."""

    def __init__(self, settings: SignOnSettings, secret: str, redirect_uri: str) -> None:
        self._settings = settings
        self._secret = secret
        self._redirect_uri = redirect_uri
        self._tls = tls_context(settings.ca_file) or ssl.create_default_context()

    async def begin(self) -> dict[str, str]:
        """The `url` to send a browser to, with the `state`, `nonce` and `code_verifier` that belong to it."""
        async with self._client() as client:
            offered = client.server_metadata.get("scopes_supported", _SCOPES)
            scopes = [scope for scope in (*_SCOPES, self._settings.groups_claim) if scope in offered]
            return await client.create_authorization_url(self._redirect_uri, scope=" ".join(["openid", *scopes]))

    async def redeem(self, code: str, begun: dict[str, str]) -> tuple[Tokens, Claims]:
        async with self._client(["invalid_grant"]) as client:
            reply = await client.fetch_access_token(self._redirect_uri, code=code, code_verifier=begun["code_verifier"])
            if not (signed := await client.parse_id_token(reply, begun["nonce"])):
                raise ValueError("there is no ID token")
            if not (isinstance(signed["sub"], str) and signed["sub"] and signed["sub"].isprintable()):
                raise ValueError("the ID token names no subject")
            original = {name: signed[name] for name in ("iss", "sub", "aud", "nonce")}
            tokens = Tokens(original, reply["access_token"], reply.get("refresh_token"))
            # Without a refresh token only UserInfo can be asked later, so it must have the groups from the start.
            return tokens, {**original, **await self._claims(client, tokens, signed if tokens.refresh else None)}

    async def ask_again(self, tokens: Tokens) -> Claims:
        """Renews `tokens` in place, even if it then fails: a provider may take each refresh token only once."""
        async with self._client(_REFRESH_REFUSALS) as client:
            signed = None
            if tokens.refresh:
                reply = await client.fetch_access_token(grant_type="refresh_token", refresh_token=tokens.refresh)
                tokens.access, tokens.refresh = reply["access_token"], reply.get("refresh_token") or tokens.refresh
                signed = await client.parse_refreshed_id_token(reply, tokens.original)
            return await self._claims(client, tokens, signed)

    async def _claims(self, client: _Client, tokens: Tokens, signed: Claims | None) -> Claims:
        """Some providers name the groups only in the ID token, and some only at UserInfo."""
        if signed and (self._settings.groups_claim in signed or "userinfo_endpoint" not in client.server_metadata):
            return signed
        bearer = {"access_token": tokens.access, "token_type": "Bearer", "userinfo": tokens.original}
        try:
            return {**(signed or {}), **await client.userinfo(token=bearer)}
        except httpx2.HTTPStatusError as error:
            if error.response.status_code in (401, 403):
                raise Disowned from None
            raise

    @asynccontextmanager
    async def _client(self, refusals: Sequence[str] = ()) -> AsyncIterator[_Client]:
        client = _Client(
            FrameworkIntegration("desk"),
            client_id=self._settings.client_id,
            client_secret=self._secret,
            issuer=self._settings.issuer,
            server_metadata_url=f"{self._settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "code_challenge_method": "S256",
                "verify": self._tls,
                "timeout": None,
                "headers": {"Accept-Encoding": "identity"},
                "event_hooks": {"response": [_bound]},
            },
        )
        try:
            async with asyncio.timeout(DeskLimits.provider_seconds):
                metadata = await client.load_server_metadata()
                for name in _ENDPOINTS:
                    if name in metadata and not is_protected(metadata[name]):
                        raise ValueError(f"its {name} is not an https:// URL")
                methods = metadata.get("token_endpoint_auth_methods_supported", ())
                if "client_secret_post" in methods and "client_secret_basic" not in methods:
                    client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
                yield client
        except Disowned:
            raise
        except TimeoutError:
            raise ProviderFailing(f"it did not answer within {DeskLimits.provider_seconds} seconds") from None
        except Exception as error:  # the libraries let their parsers' own errors through
            cause = f"{type(error).__name__}: {error}"
            if type(error) is OAuthError:  # the provider's own words
                if error.error in refusals:
                    raise Disowned from None
                cause = f"it answered {error.error}"  # its description may quote the token that it was sent
            raise ProviderFailing(cause[: 2 * DeskLimits.name_chars]) from None


async def _bound(response: httpx2.Response) -> None:
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise ValueError("its reply is compressed, which was not asked for")
    if isinstance(stream := response.stream, httpx2.AsyncByteStream):
        try:
            response.stream = httpx2.ByteStream(await read_bounded(stream, DeskLimits.provider_bytes))
        finally:
            await stream.aclose()
