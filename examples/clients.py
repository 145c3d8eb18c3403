"""Calls an agent's JSON-RPC endpoint with each client, and prints the verdicts.

    python examples/clients.py URL [ISSUER]

ISSUER is the agent's DID. Leave it out if that is a did:web on the origin of the URL.
"""

import asyncio
import sys
import uuid

import aiohttp
import httpx

from a2a_receipts import ReceiptRefused, ReceiptsError
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.adapters.httpx import ReceiptsTransport


def hello():
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}


async def with_aiohttp(url, issuer):
    checks = receipts_client_middleware(issuer=issuer, strict=True, on_verdict=print)
    async with aiohttp.ClientSession(middlewares=[checks]) as session:
        response = await session.post(url, json=hello(), headers={"A2A-Version": "1.0"})
        return await response.json()


async def with_httpx(url, issuer):
    transport = ReceiptsTransport(issuer=issuer, strict=True, on_verdict=print)
    async with httpx.AsyncClient(transport=transport) as http:
        response = await http.post(url, json=hello(), headers={"A2A-Version": "1.0"})
        return response.json()


async def main(url, issuer=None):
    for call in (with_aiohttp, with_httpx):
        reply = await call(url, issuer)
        task = reply.get("result", {}).get("task")
        if task and task["status"]["state"] == "TASK_STATE_COMPLETED":  # an unfinished task is unverified
            print(task.get("artifacts"))
        else:
            print("The task did not complete:", reply)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        asyncio.run(main(*sys.argv[1:]))
    except ReceiptRefused as refusal:
        sys.exit(f"The reply was refused: {refusal.verdict}")
    except (ReceiptsError, aiohttp.ClientError, httpx.HTTPError) as error:
        sys.exit(f"The call failed: {error}")
