"""What several test files share."""

import asyncio
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web

ROOT = Path(__file__).resolve().parents[2]
DID = "did:web:agent.example"
COMMAND = [sys.executable, "-m", "a2a_receipts"]


def shared(path):
    """A file among the shared test data beside the checkout; the test skips without it."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs ../shared/{path}", allow_module_level=True)
    return found


def program(name):
    """An outside program; the test skips without it."""
    return shutil.which(name) or pytest.skip(f"needs the program {name}")


def hear_ctrl_c():
    """The `preexec_fn` of a process that will be sent SIGINT, which a background job inherits ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def cli(*args, stdin=None, **options):
    """Runs the command as a user would. No input may make it print a traceback."""
    done = subprocess.run([*COMMAND, *map(str, args)], input=stdin or "", capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


async def cli_async(*args, **options):
    """For a test whose own event loop serves what the command talks to."""
    return await asyncio.to_thread(cli, *args, **options)


def listening_socket():
    return socket.create_server(("127.0.0.1", 0))


def free_port():
    with listening_socket() as listener:
        return listener.getsockname()[1]


@asynccontextmanager
async def serve(app, *, listener=None, tls=None):
    """Serves an aiohttp application on loopback, and gives its base URL."""
    listener = listener or listening_socket()
    runner = web.AppRunner(app, shutdown_timeout=0.2, handler_cancellation=True)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls).start()
    try:
        yield f"{'https://localhost' if tls else 'http://127.0.0.1'}:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()


PAGES = [*(ROOT / f"{name}.md" for name in ("README", "CONTRIBUTING", "SECURITY")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<mark>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


def doc_example(test_name):
    """The code block that a page marks with <!-- run by test_name -->."""
    blocks = [block for page in PAGES for block in BLOCK.finditer(page.read_text())]
    (code,) = [block["code"] for block in blocks if block["mark"] == f"run by {test_name}"]
    return code
