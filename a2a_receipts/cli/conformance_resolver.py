"""Puts a resolver plug-in in the place of a case's map. See docs/guides/resolver.md.

`load_test_documents` is called before each case, and must also drop whatever the plug-in has cached. A plug-in with
neither it nor `test_did_prefix` is asked for the cases' DIDs as they are, and may use the network. That suits a method
whose names cannot be chosen: write a vectors file with receipts from real DIDs, and the documents that you expect.
A case does not test the resolver if it fails before a key is needed, has trusted keys, or does not trust its issuer.
"""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import Any

from ..base.errors import ConfigError
from ..base.limits import Limits
from ..did.resolver import Resolver, load_resolver
from ..format.did_syntax import DID

_DID_IN_TEXT = re.compile(r"did:[a-z0-9]+:[A-Za-z0-9._:%-]+")


class PlugIn:
    def __init__(self, name: str) -> None:
        self.name = name
        self._resolver: Any = load_resolver(name, Limits())
        if not hasattr(self._resolver, "resolve"):
            raise ConfigError(f"the resolver {name!r} has no async resolve(did) method")
        self.takes_documents = hasattr(self._resolver, "load_test_documents")
        self._prefix = getattr(self._resolver, "test_did_prefix", None)
        if not (self._prefix is None or (isinstance(self._prefix, str) and DID.fullmatch(f"{self._prefix}name"))):
            raise ConfigError(f'the test_did_prefix of {name!r} must be the start of a DID, such as "did:example:"')

    async def holding(self, documents: Mapping[str, Any]) -> Resolver:
        resolver = self._resolver if self._prefix is None else _Renaming(self._resolver, self._prefix, documents)
        if self.takes_documents:
            text = json.dumps(documents)  # a copy, so that the plug-in cannot change what it is compared with
            given = json.loads(resolver.rename(text) if isinstance(resolver, _Renaming) else text)
            try:
                async with asyncio.timeout(Limits.fetch_seconds):
                    await self._resolver.load_test_documents(given)
            except Exception as error:
                return _Failing(f"load_test_documents failed with {error!r}")
        return resolver


class _Failing:
    def __init__(self, why: str) -> None:
        self._why = why

    async def resolve(self, did: str) -> None:
        raise ConfigError(self._why)


class _Renaming:
    """The receipts are signed, so their DIDs must stay. The plug-in knows each by a name of its own method."""

    def __init__(self, resolver: Resolver, prefix: str, documents: Mapping[str, Any]) -> None:
        self._resolver, self._prefix = resolver, prefix
        self.name, self.offline = getattr(resolver, "name", None), getattr(resolver, "offline", False)
        self._aliases: dict[str, str] = {}
        for did in documents:
            self._alias(did)

    def rename(self, text: str) -> str:
        return _replaced(text, self._aliases)

    async def resolve(self, did: str) -> Any:
        document = await self._resolver.resolve(self._alias(did))
        return json.loads(_replaced(json.dumps(document), {alias: did for did, alias in self._aliases.items()}))

    def _alias(self, did: str) -> str:
        return self._aliases.setdefault(did, f"{self._prefix}conformance-{len(self._aliases) + 1}")


def _replaced(text: str, names: Mapping[str, str]) -> str:
    return _DID_IN_TEXT.sub(lambda found: names.get(found[0], found[0]), text)
