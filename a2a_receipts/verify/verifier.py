"""Checks receipts. The steps run in this order, and the first to fail decides:

1. The shape, the schema and the encodings     MALFORMED, UNSUPPORTED_ALGORITHM    receipt.py
2. content_id is the hash of the content       CONTENT_ID_MISMATCH                 receipt.py
3. The signature fits the carried key          BAD_SIGNATURE                       receipt.py
4. The DID in kid yields its document          DID_UNRESOLVABLE                    here
5. The method whose id is kid holds that key   KEY_NOT_IN_DID_DOCUMENT             did/document.py
6. That key is not revoked                     KEY_REVOKED                         did/document.py

Step 4 fails as UNVERIFIABLE_KEY, every other as INVALID. The policy then decides, and never changes the result.
The draft knows no expiry, so a key that has expired passes step 6, and is refused as KEY_EXPIRED under any policy.
"""

import asyncio
import copy
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any

from ..base import plugins
from ..base.encoding import printable
from ..base.errors import ConfigError, Malformed, Unresolvable
from ..base.limits import Limits
from ..base.threads import to_its_end
from ..did.cache import DocumentCache
from ..did.document import Key, Wanted
from ..did.history import History
from ..did.resolver import DEACTIVATED, DEFAULT_RESOLVERS, Resolution, Resolver, Resolvers
from ..format import jsontext
from ..format.did_syntax import require_did
from ..format.profile import BUILT_IN, Profile, load_profiles
from ..format.receipt import CheckFailed, Receipt, Signed, check_integrity
from ..format.results import Reason
from ..wire.saved import read_saved
from . import binding
from .policy import Policy
from .verdict import Refusal, RefusalCode, Verdict

_TEXT = (str, bytes)

_TRUTH = "whether the claims are true"
ANYONE = "whether the issuer deserves trust: anyone can make a DID"
_AGE = "the receipt's age"


class Verifier:
    """Keys come from `resolvers` (by default web, webvh, key and jwk), `did_documents` or `trusted_keys`."""

    def __init__(
        self,
        resolvers: Iterable[str | Resolver] | None = None,
        *,
        did_documents: Mapping[str, Any] | str | PathLike[str] | None = None,
        trusted_keys: Mapping[str, Iterable[str]] | None = None,
        policy: Policy | None = None,
        profiles: Iterable[str | Profile] = BUILT_IN,
        limits: Limits | None = None,
    ) -> None:
        if sum(source is not None for source in (resolvers, did_documents, trusted_keys)) > 1:
            raise ConfigError("give only one of resolvers, did_documents and trusted_keys")
        self.policy = policy or Policy()
        self.limits = limits or Limits()
        self.profiles = load_profiles(profiles)
        self._trusted_keys = None if trusted_keys is None else self._read_trusted_keys(trusted_keys)
        self._is_pinned = did_documents is not None or trusted_keys is not None
        if did_documents is not None:
            resolvers = [plugins.load("resolvers", "map")(did_documents)]
        elif resolvers is None:
            resolvers = DEFAULT_RESOLVERS if trusted_keys is None else ()
        self._resolvers = Resolvers(resolvers, self.profiles, self.limits)
        self._cache = DocumentCache(self._resolvers.fetch, self.limits)
        self._adopt_policy()

    def with_policy(self, policy: Policy) -> "Verifier":
        """A verifier with the same keys and the same cache, and another policy."""
        other = copy.copy(self)
        other.policy = policy
        other._adopt_policy()  # noqa: SLF001
        return other

    def _adopt_policy(self) -> None:
        self.names_its_issuers = self.policy.trusted_issuers is not None or self._trusted_keys is not None
        self._not_checked: tuple[str, ...] = (
            _TRUTH,
            *([] if self.names_its_issuers else [ANYONE]),
            *([_AGE] if self.policy.max_age is None else []),
            binding.UNBOUND,
        )

    async def verify(self, receipt: Any) -> Verdict:
        """Checks a receipt by itself, given as a dict or as JSON text. Whatever the input, it returns a verdict."""
        if not isinstance(receipt, _TEXT):
            return await self.verify_value(receipt)
        try:
            parsed = await self._parse(receipt, Limits.receipt_text_bytes)
        except Malformed as error:
            return Verdict(Reason.MALFORMED, str(error))
        return await self.verify_value(parsed, len(receipt))

    async def verify_task(self, task: Any, *, dialect: str | None = None) -> Verdict:
        """Checks the receipt in a whole task, or in a reply that holds one, and that it is for exactly that task."""
        size = 0
        try:
            if isinstance(task, _TEXT):
                size, task = len(task), await self._parse(task, self.limits.body_bytes)
            saved = read_saved(task, dialect)
            carried, beside = saved.receipt, saved.reply_receipt
        except Malformed as error:
            return Verdict(Reason.MALFORMED, str(error))
        if carried is None:
            carried, beside = beside, None
        if carried is None:
            return binding.no_receipt()
        verdict = await self.verify_value(carried, size)
        supplement = None if beside is None else await self.verify_value(beside, size)
        if size <= self.limits.inline_bytes:
            return binding.bind_event(verdict, saved, self.limits, supplement)
        return await asyncio.to_thread(binding.bind_event, verdict, saved, self.limits, supplement)

    async def verify_value(self, receipt: Any, size: int = 0) -> Verdict:
        """For a value out of `size` bytes of parsed JSON, where a string is not a receipt."""
        try:
            if size <= self.limits.inline_bytes:
                signed = check_integrity(receipt, self.profiles)
            else:
                signed = await to_its_end(check_integrity, receipt, self.profiles)
        except CheckFailed as failure:
            return Verdict(failure.reason, failure.detail)
        refusals = self.policy.refusals(receipt, signed)
        if self._trusted_keys is not None:
            return self._by_trusted_keys(self._trusted_keys, receipt, signed, refusals)
        verdict, key = await self.check_key(signed)
        verdict.receipt, verdict.not_checked = receipt, self._not_checked
        if verdict.reason is Reason.DID_UNRESOLVABLE:
            verdict.not_checked = ("who signed", *self._not_checked)
        else:
            refusals += self.policy.use_refusals(key)
        verdict.refusals = refusals + verdict.refusals
        return verdict

    async def check_key(self, wanted: Signed | Wanted) -> tuple[Verdict, Key | None]:
        """Steps 4 to 6, for receipts, cards and Seals. The verdict is on the key alone, not on what it signed."""
        try:  # Step 4
            found = await self.resolve(wanted.did, lambda cached: bool(cached.keys.find(wanted)), wanted.public_key)
        except Unresolvable as error:
            return Verdict(Reason.DID_UNRESOLVABLE, f"{wanted.did} could not be resolved: {error}"), None
        reason, detail, key = found.keys.check(wanted)  # Steps 5 and 6
        verdict = Verdict(reason, detail, None, (), (), found.source, found.fetched_at, found.document)
        verdict.did_history = found.history
        if reason is Reason.KEY_RESOLVED:
            verdict.issuer = wanted.did
            if key and key.expired:
                verdict = verdict.refused(RefusalCode.KEY_EXPIRED, f"the key {printable(key.id)} has expired")
        return verdict, key

    async def resolve(
        self, did: str, has_key: Callable[[Resolution], bool] = bool, key: bytes | None = None
    ) -> Resolution:
        """Raises Unresolvable, also for a deactivated DID."""
        found = await self.find(did, lambda cached: cached.is_deactivated or has_key(cached), key)
        if found.is_deactivated:
            raise Unresolvable(DEACTIVATED)
        return found

    async def history(self, did: str) -> History | None:
        """The DID's checked log, even if it is deactivated. None if it resolves without one. Raises Unresolvable."""
        return (await self.find(did)).history

    async def find(
        self, did: str, has_key: Callable[[Resolution], bool] = bool, key: bytes | None = None
    ) -> Resolution:
        """As `resolve`, but it also finds a deactivated DID, which has no keys."""
        if found := await self._resolvers.look_up(did):
            return found
        if not self._resolvers.can_fetch:
            raise Unresolvable("there is no document for it among those given")
        if not self.policy.trusts(did):
            raise Unresolvable("it is not a trusted issuer, so it was not fetched")
        return await self._cache.get(did, has_key, named=self.policy.trusted_issuers is not None, key=key)

    async def _parse(self, text: str | bytes, limit: int) -> Any:
        wide = isinstance(text, str) and limit < 4 * len(text) <= 4 * limit  # a character takes up to four bytes
        if len(text.encode(errors="surrogatepass") if isinstance(text, str) and wide else text) > limit:
            raise Malformed(f"the text is larger than {limit} bytes")
        if len(text) <= self.limits.inline_bytes:
            return jsontext.loads(text)
        return await asyncio.to_thread(jsontext.loads, text)

    def _read_trusted_keys(self, given: Mapping[str, Iterable[str]]) -> dict[str, set[str]]:
        if not isinstance(given, Mapping) or any(
            isinstance(keys, str) or not isinstance(keys, Iterable) for keys in given.values()
        ):
            raise ConfigError("trusted_keys maps each issuer's DID to a list of keys")
        issuers: dict[str, set[str]] = {}
        for did, keys in given.items():
            for key in keys:
                issuers.setdefault(self._respell(key), set()).add(require_did(did))
        return issuers

    def _respell(self, key: str) -> str:
        for profile in self.profiles.values():
            try:
                if len(raw := profile.decode(key)) == profile.key_size:
                    return profile.encode(raw)
            except (ValueError, TypeError):
                continue
        raise ConfigError("a trusted key is written as in a receipt: hex for Ed25519, base64 for ML-DSA-65")

    def _by_trusted_keys(
        self, trusted: dict[str, set[str]], receipt: Receipt, signed: Signed, refusals: tuple[Refusal, ...]
    ) -> Verdict:
        issuers = trusted.get(receipt["signature"]["signer_public_key"])
        if not trusted:
            reason, detail = Reason.DID_UNRESOLVABLE, "the list of trusted keys is empty"
        elif issuers is None:
            reason, detail = Reason.KEY_NOT_IN_DID_DOCUMENT, "the signing key is not among the trusted keys"
        else:
            reason, detail = Reason.KEY_RESOLVED, "the signing key is among the trusted keys"
            if signed.did not in issuers:
                refusals += (Refusal(RefusalCode.KEY_OF_ANOTHER_ISSUER, f"the key is not trusted for {signed.did}"),)
        refusals += self.policy.use_refusals(None)
        issuer = signed.did if signed.did in (issuers or ()) else None
        not_checked = ("revocation", "key expiry", *self._not_checked)
        return Verdict(reason, detail, receipt, refusals, not_checked, "trusted keys", issuer=issuer)
