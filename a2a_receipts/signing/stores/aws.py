"""awskms:///ARN: a key in AWS KMS. boto3 finds the credentials, and renews them."""

import re
import threading
from typing import Any

from cryptography.hazmat.primitives.asymmetric import mldsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

from ...base.errors import ConfigError, ReceiptsError
from ...base.limits import Limits
from ..store_signer import Found

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import ClientError
except ImportError:
    raise ConfigError('a key in AWS KMS needs the extra aws: pip install "a2a-receipts[aws]"') from None

RAW_BYTES = 4096
_URI = re.compile(r"awskms:///((?:arn:[a-z-]+:kms:([a-z0-9-]+):[0-9]{12}:)?[\w/-]+)", re.ASCII)
_ALGS = {"ECC_NIST_EDWARDS25519": "Ed25519", "ML_DSA_65": "ML-DSA-65"}
_ATTEMPTS = 2


class AwsStore:
    def __init__(self, uri: str) -> None:
        if not (match := _URI.fullmatch(uri)):
            raise ConfigError("a key in AWS KMS is written awskms:///ARN, with three slashes")
        self._key_id, self._region = match.groups()
        self._connecting = threading.Lock()
        self._client: Any = None

    def find(self, make: str | None) -> Found:
        key = self._ask("get_public_key")
        if key["KeySpec"] not in _ALGS:
            raise ConfigError(f"the key in AWS KMS must have the key spec {' or '.join(_ALGS)}")
        public_key = load_der_public_key(key["PublicKey"]).public_bytes(Encoding.Raw, PublicFormat.Raw)
        # The answer has the key's own ARN, which stays true when an alias is moved.
        return Found(f"awskms:///{key['KeyId']}", _ALGS[key["KeySpec"]], public_key)

    def sign(self, alg: str, public_key: bytes, message: bytes) -> bytes:
        if alg == "ML-DSA-65":
            # Signing the 64 bytes of mu gives an ordinary signature of the whole message (FIPS 204, section 6.2).
            hasher = mldsa.MLDSAMuHasher(mldsa.MLDSA65PublicKey.from_public_bytes(public_key))
            hasher.update(message)
            message, kind, algorithm = hasher.finalize(), "EXTERNAL_MU", "ML_DSA_SHAKE_256"
        elif len(message) > RAW_BYTES:  # KMS would sign a digest only as Ed25519ph, which verifiers refuse
            raise ConfigError(
                f"AWS KMS signs at most {RAW_BYTES} bytes with Ed25519, and this takes {len(message)}; "
                "rotate to an ML_DSA_65 key, which has no limit, or to another store"
            )
        else:
            kind, algorithm = "RAW", "ED25519_SHA_512"
        return bytes(self._ask("sign", Message=message, MessageType=kind, SigningAlgorithm=algorithm)["Signature"])

    def successor(self) -> str:
        raise ConfigError("a new key in AWS KMS needs a policy of yours; make it there, and name it with --signer")

    def beside(self, suffix: str) -> str:
        raise ConfigError("name a second key in AWS KMS, or a file to write, with --update-key")

    def _ask(self, operation: str, **parameters: Any) -> Any:
        with self._connecting:
            client = self._client = self._client or self._connect()
        try:
            return getattr(client, operation)(KeyId=self._key_id, **parameters)
        except ClientError as error:  # its message can quote the signed request, with the session's token
            if (code := error.response["Error"]["Code"]).startswith(("Expired", "Unrecognized", "InvalidSignature")):
                self._client = None  # a client reads a file of credentials only once
            raise ReceiptsError(f"AWS KMS answered {code[:100]}") from None
        except Exception:
            self._client = None  # or one that began without credentials would never have any
            raise

    def _connect(self) -> Any:
        config = Config(
            connect_timeout=Limits.store_seconds / _ATTEMPTS,
            read_timeout=Limits.store_seconds / _ATTEMPTS,
            retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
            max_pool_connections=Limits.store_calls,
        )
        return boto3.Session().client("kms", self._region, config=config)
