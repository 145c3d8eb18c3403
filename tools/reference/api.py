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
    "Identities": ("See [keys](keys.md).", {"": "Identity"}),
    "Signing": (
        "See [middleware](agents.md), and the [proxy](proxy.md) for push notifications.",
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
        "See [clients](clients.md). A reply that is not accepted raises `ReceiptRefused`.",
        {
            "": "ReceiptRefused",
            ".adapters.aiohttp": "receipts_client_middleware",
            ".adapters.httpx": "ReceiptsTransport",
            ".adapters.grpc": "receipts_channel_factory",
        },
    ),
    "Verifying": (
        "See [verdicts and policy](verifying.md), [resolvers](resolvers.md) and [saved files](files.md).",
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
        "See the [gate](gate.md) and the [Seal format](seal-format.md).",
        {".seal": "Gate Blocked issue_seal verify_seal SealVerdict", ".seal.revocations": "sign_revocations"},
    ),
    "Operating": (
        "See [limits](limits.md) and [metrics](telemetry.md). `ReceiptsError` is the root of all our errors.",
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
