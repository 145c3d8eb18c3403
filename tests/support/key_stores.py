"""Key stores on this machine: a SoftHSM token, Vault in dev mode, and a stub of AWS KMS."""

import json
import os
import secrets
import subprocess
import threading
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from support import free_port, program
from support.processes import running

SECRET = "s3cret-" + "of-the-store"  # the PIN and the tokens hold it, so one search finds any leak
MODULE = Path("/usr/lib/softhsm/libsofthsm2.so")


class Token:
    makes_keys = True

    def __init__(self, folder, monkeypatch):
        tool = program("softhsm2-util")
        pytest.importorskip("pkcs11")
        if not MODULE.exists():
            pytest.skip(f"needs {MODULE}")
        self.tokens, self.pin_file, self.settings = folder / "tokens", folder / "pin", folder / "softhsm2.conf"
        self.tokens.mkdir()
        self.settings.write_text(f"directories.tokendir = {self.tokens}\n")
        self.pin_file.write_text(f"\ufeff{SECRET}\r\n")
        monkeypatch.setenv("SOFTHSM2_CONF", str(self.settings))
        making = [tool, "--init-token", "--free", "--label", "agents", "--pin", SECRET, "--so-pin", "officer"]
        subprocess.run(making, check=True, capture_output=True)

    def uri(self, name="quotes"):
        return f"pkcs11:token=agents;object={name}?module-path={MODULE}&pin-source={self.pin_file}"

    @contextmanager
    def down(self):
        (token,) = self.tokens.iterdir()
        away = token.rename(self.tokens.with_name("away"))
        yield
        away.rename(token)


@contextmanager
def vault_server(folder):
    port, hvac = free_port(), pytest.importorskip("hvac")
    flags = [f"-dev-listen-address=127.0.0.1:{port}", f"-dev-root-token-id={SECRET}", "-dev-no-store-token"]
    with running([program("vault"), "server", "-dev", *flags], port, env={"HOME": str(folder)}) as server:
        root, deadline = hvac.Client(server.url, SECRET), time.monotonic() + 60
        while "Root Token" not in server.output:
            assert time.monotonic() < deadline, server.output
            time.sleep(0.05)
        yield server, root


class Vault:
    makes_keys = True

    def __init__(self, served, folder, monkeypatch):
        (self.server, self.root), self.mount, self.token_file = served, secrets.token_hex(4), folder / "token"
        self.root.sys.enable_secrets_engine("transit", self.mount)
        self.token_file.write_text(f"{SECRET}\n")
        monkeypatch.setenv("VAULT_ADDR", self.server.url)
        monkeypatch.setenv("VAULT_TOKEN_FILE", str(self.token_file))
        monkeypatch.setenv("TRANSIT_SECRET_ENGINE_PATH", self.mount)

    def uri(self, name="quotes"):
        return f"hashivault://{name}"

    @contextmanager
    def down(self):
        token = self.root.auth.token.create(id=f"{SECRET}-{self.mount}")["auth"]["client_token"]
        self.root.auth.token.revoke(token)
        self.token_file.write_text(token)
        yield
        self.token_file.write_text(SECRET)


class Kms(ThreadingHTTPServer):
    """Holds each request to botocore's model of the service, including the bounds that botocore leaves to AWS."""

    makes_keys = False
    request_queue_size = 64

    def __init__(self, monkeypatch):
        self.model = pytest.importorskip("botocore.session").get_session().get_service_model("kms")
        super().__init__(("127.0.0.1", 0), _KmsHandler)
        self.keys, self.requests, self.error, self.before_signing = {}, [], None, lambda: None
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "EC2_METADATA_DISABLED": "true",
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": SECRET,
            "SESSION_TOKEN": SECRET,
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def uri(self, name="quotes", kind=Ed25519PrivateKey):
        self.keys.setdefault(arn := f"arn:aws:kms:eu-west-1:111122223333:key/{name}", kind.generate())
        return f"awskms:///{arn}"

    @contextmanager
    def down(self):
        self.error = "ExpiredTokenException"
        yield
        self.error = None

    def answer(self, operation, asked):
        self.requests.append(operation)
        if self.error or asked["KeyId"] not in self.keys:
            return 400, {"__type": self.error or "NotFoundException", "message": f"the token was {SECRET}"}
        key = self.keys[asked["KeyId"]]
        is_ml_dsa = isinstance(key, MLDSA65PrivateKey)
        if operation == "GetPublicKey":
            der = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
            spec = "ML_DSA_65" if is_ml_dsa else "ECC_NIST_EDWARDS25519"
            assert spec in self.model.shape_for("KeySpec").enum
            return 200, {"KeyId": asked["KeyId"], "KeySpec": spec, "PublicKey": b64encode(der).decode()}
        members, message = self.model.operation_model(operation).input_shape.members, b64decode(asked["Message"])
        assert len(message) <= members["Message"].metadata["max"]
        assert all(asked[name] in members[name].enum for name in ("MessageType", "SigningAlgorithm"))
        assert asked["SigningAlgorithm"] == ("ML_DSA_SHAKE_256" if is_ml_dsa else "ED25519_SHA_512")
        self.before_signing()
        sign = {"RAW": "sign", "EXTERNAL_MU": "sign_mu"}[asked["MessageType"]]
        return 200, {"Signature": b64encode(getattr(key, sign)(message)).decode()}


class _KmsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], asked)
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
