import inspect
import textwrap
import tomllib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .markdown import table

# By heading: where the manual explains the names, and the names by their module under a2a_receipts.
SECTIONS = {
    "Identities": (
        "See [keys](keys.md). `passphrase` encrypts or opens the key, and `alg` is `Ed25519` or `ML-DSA-65`.\n"
        "`issue` signs your own claims outside any call. `subject_card` is the card's URL, which a did:web implies.",
        {"": "Identity"},
    ),
    "Signing": (
        "See the [middleware](agents.md), [settings](settings.md) and [limits](limits.md).\n"
        "`SigningTransport` applies a `PushSigner` to what an httpx client sends through `transport`.",
        {
            "": "Interceptor current_task",
            ".adapters.aiohttp": "receipts_middleware",
            ".adapters.asgi": "ReceiptsMiddleware",
            ".adapters.grpc": "ReceiptsServerInterceptor",
            ".push": "PushSigner",
            ".adapters.httpx_push": "SigningTransport",
        },
    ),
    "Calling": (
        "See [clients](clients.md) and [gRPC](agents.md#grpc). `ReceiptRefused` carries the refused reply's `verdict`.",
        {
            "": "ReceiptRefused",
            ".adapters.aiohttp": "receipts_client_middleware",
            ".adapters.httpx": "ReceiptsTransport",
            ".adapters.grpc": "receipts_channel_factory",
        },
    ),
    "Verifying": (
        "See [verifying](verifying.md), [resolvers](resolvers.md), [limits](limits.md) and "
        "[disputes](../guides/disputes.md).\n"
        "`tsa` is a timestamp authority's URL, and `tsa_roots` lists the PEM files of those that you trust.",
        {
            "": "Verifier Policy Verdict",
            ".resolvers.web": "WebResolver",
            ".resolvers.webvh": "WebvhResolver",
            ".dispute": "stamp_evidence verify_evidence",
            ".interceptor": "issue_receipt verify_receipt verify_receipt_result "
            "VALID INVALID UNVERIFIABLE_KEY SCHEMA EXT_URI",
        },
    ),
    "Approvals": (
        "See the [gate](gate.md), and the [Seal format](seal-format.md) for the arguments that become members.\n"
        "`config` is the gate's [settings](settings.md) file. `seals` is a list of `{approver, seal}`, and `perform` "
        "is your async function.\n"
        "`approved=False` signs a refusal. `lifetime` is in seconds, and `issued_at` is a Unix time.\n"
        "`verify_seal` takes keys in base64url, base64 or hex, and `sign_revocations` takes them as bytes.\n"
        "`verifier` resolves the issuers' DIDs.",
        {".seal": "Gate Blocked issue_seal verify_seal SealVerdict", ".seal.revocations": "sign_revocations"},
    ),
    "Operating": (
        "See [limits](limits.md) and [metrics](telemetry.md). `ReceiptsError` is the root of all our errors.\n"
        "Each argument of `prometheus_text` adds a gauge of your own.",
        {"": "Limits ReceiptsError", ".metrics": "prometheus_text"},
    ),
}
METHODS = {
    "Identity": ["create", "load", "from_env", "issue"],
    "Interceptor": ["task", "close"],
    "Verifier": ["verify", "verify_task"],
    "Verdict": ["to_json"],
    "PushSigner": ["sign"],
    "Gate": ["run", "report_concern"],
}
NOT_FOR_CONSTRUCTING = ("Verdict", "SealVerdict", "ReceiptsError", "ReceiptRefused", "Blocked")

_EXTRAS = {
    "pq": "Checking ML-DSA-65 where `cryptography` lacks it",
    "httpx": "The httpx transports",
    "grpc": "The gRPC interceptor and channels",
    "postgres": "A PostgreSQL ledger",
    "alerts": "Alerts through Apprise",
    "desk": "The approval desk",
    "webvh": "Resolving or owning a did:webvh",
    "pkcs11": "A key in an HSM",
    "vault": "A key in Vault",
    "aws": "A key in AWS KMS",
    "all": "All of these",
}
_DEVELOPMENT_EXTRAS = ("docs", "test", "fuzz", "lint")
_PAGE = """\
# Python API

These names keep working in later releases. So do the commands, flags, settings, routes, reason codes and plug-in entry
points. Everything else is internal and may change, even if its name has no underscore. Every stored format has a
version, and later releases open what earlier ones stored.

{sections}

## Extras

Once the package is installed, add an extra by its name, as in `pip install "a2a-receipts[postgres]"`.

{extras}
"""


def page() -> str:
    sections = [
        f"## {heading}\n\n{text}\n\n```text\n" + "\n\n".join(_module(*each) for each in modules.items()) + "\n```"
        for heading, (text, modules) in SECTIONS.items()
    ]
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [
        (f"`{name}`", _EXTRAS[name]) for name in project["optional-dependencies"] if name not in _DEVELOPMENT_EXTRAS
    ]
    return _PAGE.format(sections="\n\n".join(sections), extras=table(["Extra", "Needed for"], extras))


def _module(suffix: str, names: str) -> str:
    module = import_module("a2a_receipts" + suffix)
    lines = [line for name in names.split() for line in _signatures(name, getattr(module, name))]
    wrapped = (textwrap.fill(line, 88, initial_indent="  ", subsequent_indent="      ") for line in lines)
    return "\n".join([module.__name__, *wrapped])


def _signatures(name: str, value: Any) -> Iterator[str]:
    if name == "Limits":  # it has a page of its own
        yield "Limits(...)"
    else:
        yield _signature(name, value) if callable(value) and name not in NOT_FOR_CONSTRUCTING else name
    for method in METHODS.get(name, ()):
        yield _signature(f"{name}.{method}", getattr(value, method))


def _signature(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given if each.name != "self"])
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}{name}{bare}"
