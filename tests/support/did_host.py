"""An issuer whose DID document is hosted apart from it, on real TLS on loopback."""

import asyncio
from contextlib import asynccontextmanager, suppress

from a2a_receipts.resolvers.web import WebResolver
from a2a_receipts.resolvers.webvh import WebvhResolver
from aiohttp import web

from a2a_receipts import Identity, Limits, Verifier
from a2a_receipts.signing.keystore import KeyStore
from support import listening_socket, serve


async def receipt_of(identity):
    return await identity.issue("task-1", [{"type": "test", "detail": "x"}], subject_card="https://agent.example/card")


class DidHost:
    def __init__(self, folder, port, tls, path, method):
        self.port, self.folder, self._tls = port, folder, tls
        self.identity = Identity.create(folder, f"did:{method}:localhost%3A{port}{path}")
        self.did = self.identity.did
        self.store = KeyStore(folder)
        self.store.read()
        self.flags = ["--allow-host", "localhost", "--ca-file", tls.ca_file]
        self.paths = []
        self.behaviour = None  # a handler that answers in place of the document
        self.upload()

    def upload(self):
        self.served = self.store.document_path.read_bytes()

    async def handle(self, request):
        self.paths.append(request.raw_path)
        if self.behaviour:
            return await self.behaviour(request)
        return web.Response(body=self.served, headers={"Cache-Control": "max-age=31536000, immutable"})

    def verifier(self, *, policy=None, proxy=None, **limits):
        limits = Limits(**limits)
        settings = {"allow_hosts": ["localhost"], "ca_file": self._tls.ca_file, "proxy": proxy, "limits": limits}
        return Verifier([WebResolver(**settings), WebvhResolver(**settings)], policy=policy, limits=limits)

    async def receipt(self):
        return await receipt_of(self.identity)


@asynccontextmanager
async def did_host(folder, tls, path="", method="web"):
    listener = listening_socket()
    host = DidHost(folder, listener.getsockname()[1], tls, path, method)
    app = web.Application()
    app.router.add_get("/{path:.*}", host.handle)
    async with serve(app, listener=listener, tls=tls.server_context()):
        yield host


@asynccontextmanager
async def raw_server(handle, tls=None):
    """Gives the port, and a list that grows by one for each connection."""
    connections = []

    async def connected(reader, writer):
        connections.append(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.transport.abort()

    server = await asyncio.start_server(connected, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1], connections
    finally:
        server.close()
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections)
