"""Our refusals, as errors in each dialect's own shape."""

import json
from typing import Any, NamedTuple

from .calls import Call
from .dialects import REST_1, RPC_1


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class ErrorKind(NamedTuple):
    rpc_code: int
    http_status: int
    rest_status: str
    reason: str
    domain: str = "a2a-protocol.org"


REFUSED = ErrorKind(-32602, 400, "INVALID_ARGUMENT", "INVALID_PARAMS")
UNREADABLE = ErrorKind(-32600, 400, "INVALID_ARGUMENT", "INVALID_REQUEST")
NOT_JSON = UNREADABLE._replace(rpc_code=-32700)
TOO_LARGE = UNREADABLE._replace(http_status=413)
REQUIRED = ErrorKind(-32008, 400, "FAILED_PRECONDITION", "EXTENSION_SUPPORT_REQUIRED")
# A2A has no error that says "try again", so these are ours. It keeps -32001 to -32099 for itself, and
# JSON-RPC leaves to applications only what lies outside -32768 to -32000.
UNVERIFIABLE = ErrorKind(-31090, 503, "UNAVAILABLE", "UNVERIFIABLE_KEY", "a2a-receipts")
UNAVAILABLE = ErrorKind(-31091, 503, "UNAVAILABLE", "UNAVAILABLE", "a2a-receipts")


class Refuse(NamedTuple):
    """An error in the agent's stead, whatever the dialect."""

    kind: ErrorKind
    message: str
    facts: dict[str, str]

    def reply(self, call: Call | None) -> Reply:
        return error_reply(call, self.kind, self.message, **self.facts)


BUSY = Refuse(UNAVAILABLE, "Too many large bodies are in flight just now. A retry may help.", {"reason": "BUSY"})


def error_reply(call: Call | None, kind: ErrorKind, message: str, **metadata: str) -> Reply:
    """Without a call, as when the request could not be read, the error is in JSON-RPC's shape.

    Only a JSON-RPC call with an id gets it with HTTP 200. Any other sender would take that for success.
    """
    dialect = call.dialect if call else RPC_1
    headers = {"Content-Type": "application/a2a+json" if dialect is REST_1 else "application/json"}
    if kind.http_status == 503:
        headers["Retry-After"], metadata["retryable"] = "10", "true"
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": kind.reason,
        "domain": kind.domain,
        "metadata": metadata,
    }
    body: dict[str, Any]
    if dialect.rpc:
        rpc_id = call.rpc_id if call and type(call.rpc_id) in (str, int, float) else None
        error = {"code": kind.rpc_code, "message": message, "data": metadata if dialect.legacy else [info]}
        body = {"jsonrpc": "2.0", "id": rpc_id, "error": error}
        return Reply(
            kind.http_status if rpc_id is None or kind is TOO_LARGE else 200, headers, json.dumps(body).encode()
        )
    body = {"error": {"code": kind.http_status, "status": kind.rest_status, "message": message, "details": [info]}}
    if dialect.legacy:  # its SDKs look in three different places
        body |= {"code": kind.rpc_code, "message": message}
    return Reply(kind.http_status, headers, json.dumps(body).encode())
