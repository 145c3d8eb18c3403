"""Stamping and checking evidence files. See docs/guides/disputes.md."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from .base.atomic import replace_file
from .base.errors import ConfigError, Malformed
from .evidence.check import Report, Rules, check_file
from .evidence.file import Evidence, is_evidence, receipts_in, to_bytes, upgraded, with_keys
from .evidence.timestamps import stamped
from .format import jsontext
from .runtime.authority import Authority
from .verify.tokens import load_roots
from .verify.verifier import Verifier

__all__ = ["stamp_evidence", "verify_evidence"]

File = str | PathLike[str]


async def stamp_evidence(file: File, tsa: str, verifier: Verifier | None = None) -> None:
    """Adds a timestamp from the authority at `tsa`. The verifier supplies the key material that the file lacks.

    Raises ReceiptsError, and the file is then unchanged.
    """
    authority, verifier = Authority(tsa), verifier or Verifier()
    try:
        evidence = upgraded(_load(file))
        for receipt in receipts_in(evidence):
            if str(receipt.get("issuer")) not in evidence.get("did_documents", {}):
                evidence = with_keys(evidence, [await verifier.verify_value(receipt)])
        evidence = await stamped(evidence, authority)
    except Malformed as error:
        raise ConfigError(f"{file}: {error}") from None
    replace_file(Path(file), to_bytes(evidence))


async def verify_evidence(file: File, verifier: Verifier | None = None, *, tsa_roots: Sequence[File] = ()) -> Report:
    """With `tsa_roots`, each key is judged as it stood at the time that the file's timestamp proves."""
    if isinstance(tsa_roots, str | PathLike):
        raise ConfigError("tsa_roots takes a list of files, not one")
    return await check_file(_load(file), verifier or Verifier(), Rules(tsa_roots=load_roots(tsa_roots)))


def _load(file: File) -> Evidence:
    if not is_evidence(evidence := jsontext.load_file(Path(file))):
        raise ConfigError(f"{file} is not an evidence file; `call --save` and `ledger bundle` write those")
    return dict(evidence)
