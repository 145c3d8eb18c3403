"""Single sign-on: a browser's trip to the provider, and asking the provider again for as long as its word is used."""

import asyncio
import base64
import hmac
import json
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from cryptography.fernet import Fernet, InvalidToken

from ...base.errors import ConfigError, ReceiptsError
from . import accounts, members
from .config import DeskLimits, SignOnSettings
from .members import Claims, Disowned, ProviderFailing, Tokens, refused
from .notices import NO_TENANT, Alert, Denied
from .store import Database, Row

SIGN_ON_FAILING = "sign_on_failing"
RETURN_PATH = "/sign-on"

Run = Callable[[Callable[[Database], Any]], Awaitable[Any]]

_SIGN_IN_AGAIN = "Your sign-in with your organisation has ended. Sign in again."


class SignOn:
    def __init__(self, settings: SignOnSettings, origin: str, run: Run) -> None:
        try:
            from .provider import Provider
        except ImportError:
            raise ConfigError('single sign-on needs authlib: pip install "a2a-receipts[desk]"') from None
        if not (secret := os.environ.get(settings.client_secret_env, "").strip()):
            raise ConfigError(f"set the environment variable {settings.client_secret_env} to the client's secret")
        self.settings = settings
        self._provider = Provider(settings, secret, origin + RETURN_PATH)
        self._run = run
        self._trips = Fernet(Fernet.generate_key())
        # So the desk's file alone gives no token, and tokens outlast a restart but not a change of provider.
        purpose = json.dumps(["desk tokens", settings.issuer, settings.client_id]).encode()
        self._tokens = Fernet(base64.urlsafe_b64encode(hmac.digest(os.fsencode(secret), purpose, "sha256")))
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._confirmed_at: dict[str, float] = {}
        self._failed_at: dict[str, float] = {}

    async def start(self, return_to: str) -> tuple[str, str]:
        """Where to send the browser, and the cookie with which that browser alone can finish."""
        try:
            trip = await self._provider.begin()
        except ProviderFailing as error:
            raise _unavailable(error) from None
        url = trip.pop("url")
        return url, self._trips.encrypt(json.dumps(trip | {"return_to": return_to}).encode()).decode()

    async def finish(self, cookie: str, query: str) -> tuple[Claims, bytes, str]:
        """The person's claims, their tokens as they are stored, and where they wanted to go."""
        reply, trip = dict(parse_qsl(query.removeprefix("?"))), None
        with suppress(InvalidToken, ValueError):
            trip = json.loads(self._trips.decrypt(cookie, DeskLimits.sign_on_seconds))
        if not (trip and hmac.compare_digest(reply.get("state", "").encode(), trip["state"].encode())):
            raise refused("This sign-in took too long, or was begun in another browser or tab. Sign in again.")
        if "code" not in reply or reply.get("iss", self.settings.issuer) != self.settings.issuer:
            raise refused("Your organisation did not sign you in. Try again, or ask whether you may use this desk.")
        try:
            tokens, claims = await self._provider.redeem(reply["code"], trip)
        except Disowned:
            raise refused("This sign-in was already used, or has expired. Sign in again.") from None
        except ProviderFailing as error:
            raise _unavailable(error) from None
        return claims, self._stored(tokens), trip["return_to"]

    async def confirm(self, reference: str, max_age: float) -> str | None:
        """Brings a person's row up to date, unless it is younger than `max_age`. Gives the reason if they lapse."""
        arrived = time.monotonic()
        async with self._turns[reference]:  # a refresh token may work only once
            if self._confirmed_at.get(reference, -float("inf")) > arrived - max_age:
                return None
            if self._failed_at.get(reference, -float("inf")) > arrived:  # so that requests do not queue up to fail
                raise _unavailable()
            asked_at = time.monotonic()
            try:
                reason = await self._ask_about(await self._run(partial(accounts.approver, reference=reference)))
            except ProviderFailing as error:
                self._failed_at[reference] = time.monotonic()
                raise _unavailable(error) from None
            if reason:
                await self._run(partial(members.lapse, reference=reference))
            else:
                self._confirmed_at[reference] = asked_at
            return reason

    async def watch_waiting_approvals(self, alert: Callable[[Alert | None], Awaitable[None]]) -> None:
        """So that no page goes on counting an approval that has ended. A decision never relies on this."""
        while True:
            await asyncio.sleep(DeskLimits.groups_seconds)
            with suppress(ReceiptsError):  # the desk's file, whose faults the sweep reports
                for reference in await self._run(members.awaiting_a_second):
                    try:
                        await self.confirm(reference, 0)
                    except Denied as denied:
                        await alert(denied.alert)

    async def _ask_about(self, person: Row) -> str | None:
        try:
            tokens = Tokens(**json.loads(self._tokens.decrypt(person["tokens"] or b"")))
        except InvalidToken:
            return _SIGN_IN_AGAIN
        try:
            claims = await self._provider.ask_again(tokens)
        except Disowned:
            return _SIGN_IN_AGAIN
        finally:
            await self._run(partial(members.keep_tokens, reference=person["reference"], tokens=self._stored(tokens)))
        if isinstance(grant := members.grant_for(self.settings, claims, person), Denied):
            return str(grant)
        if grant.tenant != person["tenant"]:
            return "Your groups now belong to another tenant. Sign in again."
        await self._run(partial(members.set_authority, reference=person["reference"], authority=grant.authority))
        return None

    def _stored(self, tokens: Tokens) -> bytes:
        return self._tokens.encrypt(json.dumps(asdict(tokens)).encode())


async def confirm_people(sign_on: SignOn | None, run: Run, session: str, acts: bool, approves: str | None) -> None:
    """Before a request is served. Reading goes by the provider's recent word, and acting by its word now.

    `approves` is the action that the request approves, whose earlier approvers must still be members too.
    """

    async def confirm(person: Row) -> str | None:
        if person["issuer"] is None:
            return None
        if sign_on:
            return await sign_on.confirm(person["reference"], 0 if acts else DeskLimits.groups_seconds)
        await run(partial(members.lapse, reference=person["reference"]))
        return "This desk no longer uses single sign-on. Ask its operator for an invitation."

    if not (visitor := await run(partial(accounts.session_of, secret=session, or_enrolling=True))):
        return
    if reason := await confirm(visitor):
        raise Denied(401, "SIGNED_OUT", reason)
    if approves:
        for earlier in await run(partial(members.earlier_approvers, action_id=approves)):
            await confirm(earlier)


def _unavailable(error: ProviderFailing | None = None) -> Denied:
    alert = Alert(NO_TENANT, SIGN_ON_FAILING, "", f"The provider could not be asked: {error}") if error else None
    message = "The desk cannot ask your organisation's sign-on service who may approve, so nothing was done."
    return Denied(503, "SIGN_ON_UNAVAILABLE", f"{message} Try again soon, or tell the desk's operator.", alert)
