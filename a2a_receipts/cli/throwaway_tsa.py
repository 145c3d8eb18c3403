"""A short-lived RFC 3161 authority on loopback, for showing and testing timestamps. The openssl program signs."""

import asyncio
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from ..base.errors import ConfigError

_SETTINGS = """[req]
distinguished_name = nobody
[nobody]
[root]
basicConstraints = critical, CA:true
keyUsage = keyCertSign
[authority]
extendedKeyUsage = critical, timeStamping
[tsa]
default_tsa = throwaway
[throwaway]
serial = serial
signer_cert = authority.pem
signer_key = authority.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
"""


class ThrowawayTsa:
    def __init__(self, folder: Path) -> None:
        if shutil.which("openssl") is None:
            raise ConfigError("this needs the program openssl, which plays the timestamp authority")
        folder.mkdir()
        self.folder, self.root_file = folder, folder / "root.pem"
        (folder / "openssl.cnf").write_text(_SETTINGS)
        for name, signer in (("root", ""), ("authority", "-CA root.pem -CAkey root.key")):
            key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
            self.openssl(f"req -x509 {key} -subj /CN=throwaway-{name} -extensions {name} {signer} -out {name}.pem")

    def openssl(self, words: str) -> bytes:
        command = ["openssl", *words.split(), "-config", "openssl.cnf"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, check=True).stdout

    def reply_to(self, query: bytes) -> bytes:
        (self.folder / "query").write_bytes(query)
        return self.openssl("ts -reply -queryfile query")

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Gives its URL."""
        turn = asyncio.Lock()

        async def stamp(request: web.BaseRequest) -> web.Response:
            async with turn:
                token = await asyncio.to_thread(self.reply_to, await request.read())
            return web.Response(body=token, content_type="application/timestamp-reply")

        await (runner := web.ServerRunner(web.Server(stamp, access_log=None))).setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
