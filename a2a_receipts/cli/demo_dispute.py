"""demo --dispute: the commands of a real dispute, run against an agent and a timestamp authority on loopback."""

import asyncio
import shlex
from contextlib import chdir
from pathlib import Path

from ..signing.identity import Identity
from . import ACCEPTED, FAILED, REFUSED, main
from .demo_agent import ALTERED, ANSWER, bound_socket, did_of, serve
from .throwaway_tls import throwaway_tls
from .throwaway_tsa import ThrowawayTsa


async def dispute_demo(folder: Path) -> bool:
    tls, authority = throwaway_tls(folder), ThrowawayTsa(folder / "tsa")
    with chdir(folder), bound_socket() as home:
        agent = Identity.create(folder / "identity", did_of(home, "webvh"))
        on_loopback = "--allow-host localhost --ca-file ca.pem"
        async with serve(agent, home, tls) as url, authority.serving() as tsa:
            title = "1. A caller keeps an answer, and has a timestamp authority stamp it."
            call = f"call {url} 'What do I owe?' --issuer {agent.did} --save answer.json --tsa {tsa} {on_loopback}"
            steps = [await _step(title, call, ACCEPTED)]
            await asyncio.sleep(1.1)  # times are in whole seconds
            steps.append(await _step("2. Later, the issuer revokes its key.", "keys revoke key-1 --yes", ACCEPTED))
            title = "3. By today's keys, the receipt is worth nothing, so the issuer denies it."
            steps.append(await _step(title, f"verify answer.json {on_loopback}", FAILED))
            as_of = f"--as-of-timestamp --tsa-root tsa/root.pem --trust-issuer {agent.did} {on_loopback}"
            title = "4. An outsider judges the key as it stood at the timestamp."
            steps.append(await _step(title, f"verify answer.json {as_of}", ACCEPTED))
        title = "5. The issuer's server and the authority are gone. The one file is still enough."
        steps.append(await _step(title, f"verify answer.json {as_of}", ACCEPTED))
        Path("edited.json").write_text(Path("answer.json").read_text("utf-8").replace(ANSWER, ALTERED), "utf-8")
        steps.append(await _step(f'6. The caller tries "{ALTERED}" instead.', f"verify edited.json {as_of}", REFUSED))
    return all(steps)


async def _step(title: str, command: str, expected: int) -> bool:
    print(f"\n{title}\n\n$ a2a-receipts {command}")
    return await asyncio.to_thread(main, shlex.split(command)) == expected
