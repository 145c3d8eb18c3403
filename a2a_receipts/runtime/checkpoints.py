"""Answers at the checkpoint's route. Anyone can ask, so a crowd costs one read at a time and no extra signature."""

import asyncio
import logging

from ..base import telemetry
from ..base.errors import LedgerUnavailable, cause_of
from ..base.limits import Limits
from ..format.canonical import canonical
from ..ledger.checkpoint import sign_checkpoint
from ..ledger.protocol import Ledger
from ..signing.identity import Identity


class Checkpoints:
    def __init__(self, identity: Identity, subject_card: str, ledger: Ledger, limits: Limits) -> None:
        self._identity = identity
        self._subject_card = subject_card
        self._ledger = ledger
        self._limits = limits
        self._turn = asyncio.Lock()
        self._reads = 0  # how many have begun
        self._answer: tuple[int, bytes | None] = 0, None  # the last one to end, and what it gave
        self._signed: tuple[object, bytes] = None, b""

    async def current(self) -> bytes | None:
        """It covers every receipt issued before this call. None if the ledger or the signer fails."""
        begun_before = self._reads
        async with self._turn:
            if self._answer[0] <= begun_before:
                self._reads += 1
                self._answer = self._reads, await self._read()
            return self._answer[1]

    async def _read(self) -> bytes | None:
        try:
            async with asyncio.timeout(self._limits.signing_seconds):
                head, key = await self._ledger.head(), self._identity.signing_key()
                if (state := (head, key.kid, key.signer.public_key)) != self._signed[0]:
                    self._signed = state, canonical(await sign_checkpoint(self._identity, self._subject_card, head))
                return self._signed[1]
        except LedgerUnavailable:
            return None  # the ledger has told the operator
        except Exception as error:
            telemetry.event(logging.ERROR, "checkpoint_unsigned", cause=cause_of(error))
            return None
