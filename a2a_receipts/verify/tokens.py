"""RFC 3161 timestamp tokens: asking for one, and checking it. The library is loaded on need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from ..base.encoding import printable
from ..base.errors import ConfigError, Malformed, ReceiptsError
from ..base.limits import KIB

TOKEN_BYTES = 64 * KIB
_SHA256 = "2.16.840.1.101.3.4.2.1"


class Untrusted(ReceiptsError):
    """The token is whole, but no root that the user named vouches for it."""


class Vouched(NamedTuple):
    time: float  # the latest that the token allows: its time, plus the accuracy that it states
    authority: str


def load_roots(paths: Sequence[str | PathLike[str]]) -> list[bytes]:
    """As PEM, which can be passed to another process."""
    for path, text in zip(paths, texts := [Path(each).read_bytes() for each in paths], strict=True):
        try:
            _certificates(text)
        except ValueError:
            raise ConfigError(f"{path} holds no certificate in PEM; give the timestamp authority's root") from None
    return texts


def new_query(root: bytes) -> tuple[bytes, int | None]:
    """The request for an authority, and its nonce."""
    from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

    query = TimestampRequestBuilder().data(root).hash_algorithm(HashAlgorithm.SHA256).build()
    return query.as_bytes(), query.nonce


def check_fits(token: bytes, root: bytes, nonce: int | None = None) -> None:
    """That it is a granted token for this root. It says nothing of who signed it. Raises Malformed."""
    from rfc3161_client import decode_timestamp_response

    if len(token) > TOKEN_BYTES:
        raise Malformed(f"the timestamp token is larger than {TOKEN_BYTES} bytes")
    with _failing_as(Malformed, "the timestamp token is damaged, or is none"):
        if (response := decode_timestamp_response(token)).status != 0:
            raise Malformed(f"the authority granted no timestamp: {printable(' '.join(response.status_string))}")
        imprint = response.tst_info.message_imprint
        if (imprint.hash_algorithm.dotted_string, imprint.message) != (_SHA256, sha256(root).digest()):
            raise Malformed("the timestamp token is for other content; what it covers was changed")
        if nonce is not None and response.tst_info.nonce != nonce:
            raise Malformed("the timestamp token does not answer our request")


def check_token(token: bytes, root: bytes, trusted: Sequence[bytes]) -> Vouched:
    """Raises Malformed or Untrusted."""
    from rfc3161_client import VerifierBuilder, decode_timestamp_response

    check_fits(token, root)
    roots = [each for text in trusted for each in _certificates(text)]
    with _failing_as(Untrusted, "the timestamp is not signed by an authority under the roots that you named"):
        response = decode_timestamp_response(token)
        VerifierBuilder(roots=roots).build().verify_message(response, root)
        ((issuer, serial),) = [(each.issuer, each.serial_number) for each in response.signed_data.signer_infos]
        carried = map(x509.load_der_x509_certificate, response.signed_data.certificates)
        # With two under one name, one could pass the signature and the other lend its right to stamp.
        (signer,) = [each for each in carried if (each.issuer, each.serial_number) == (issuer, serial)]
        facts, slack = response.tst_info, 0.0
        if accuracy := facts.accuracy:
            slack = (accuracy.seconds or 0) + (accuracy.millis or 0) / 1e3 + (accuracy.micros or 0) / 1e6
        return Vouched(facts.gen_time.timestamp() + slack, signer.subject.rfc4514_string())


def _certificates(text: bytes) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(b"\n".join(map(bytes.strip, text.splitlines())))


@contextmanager
def _failing_as(kind: type[ReceiptsError], message: str) -> Iterator[None]:
    try:
        yield
    except (ReceiptsError, KeyboardInterrupt):
        raise
    except BaseException:  # the library's panics are no Exception
        raise kind(message) from None
