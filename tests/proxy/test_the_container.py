"""What the Containerfile and the Kubernetes example say, done with plain processes. No image is built here."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import kubernetes_validate
import yaml
from aiohttp import web
from support import ROOT, doc_example, free_port, serve
from support.calls import reply, send, task
from support.command_line import run
from support.processes import running

from a2a_receipts import Identity, Limits
from a2a_receipts.format.receipt import SLOT

MANIFESTS = list(yaml.safe_load_all((ROOT / "examples/kubernetes/sidecar.yaml").read_text()))
POD = MANIFESTS[0]["spec"]["template"]["spec"]
(SIDECAR,) = POD["containers"]
IMAGE = dict(re.findall(r"^([A-Z]+) (.*)", (ROOT / "Containerfile").read_text().replace("\\\n", ""), re.M))


def test_the_manifests_fit_the_schema_and_the_image():
    for each in MANIFESTS:
        kubernetes_validate.validate(each, "1.33", strict=True)
    assert IMAGE["USER"].split(":") == [str(POD["securityContext"]["fsGroup"])] * 2 != ["0", "0"]
    assert [str(each["containerPort"]) for each in SIDECAR["ports"]] == IMAGE["EXPOSE"].split()
    pause = int(SIDECAR["lifecycle"]["preStop"]["exec"]["command"][1])
    assert POD["terminationGracePeriodSeconds"] > pause + Limits().drain_seconds


def test_the_documented_commands_name_what_the_example_uses():
    commands = doc_example("test_the_documented_commands_name_what_the_example_uses")
    secrets = {each["secret"]["secretName"] for each in POD["volumes"] if "secret" in each}
    assert set(re.findall(r"create secret generic (\S+)", commands)) == secrets
    assert f"--tag {SIDECAR['image']} " in commands
    assert all((ROOT / path).is_file() for path in re.findall(r"(?:--file|--filename) (\S+)", commands))


def mount_as_secret(source, target):
    """As the kubelet lays it out: each name is a link into a hidden folder."""
    target.mkdir(parents=True, exist_ok=True)
    (target / "..new").symlink_to(source)
    (target / "..new").replace(target / "..data")
    for each in source.iterdir():
        each.chmod(0o440)
        if not (target / each.name).exists():
            (target / each.name).symlink_to(f"..data/{each.name}")


async def test_the_images_command_serves_with_the_pods_settings(tmp_path, postgres):
    identity = Identity.create(tmp_path / "made", "did:web:example.org:agents:quotes")
    mount_as_secret(tmp_path / "made", tmp_path / "secrets/identity")
    (tmp_path / "secrets/ledger").mkdir()
    (tmp_path / "secrets/ledger/url").write_text(postgres.new_database() + "\n")

    async def answer(request):
        return web.json_response(reply(task=task("hello")) if request.method == "POST" else {"name": "quotes"})

    agent = web.Application()
    agent.add_routes([web.post("/rpc", answer), web.get("/.well-known/agent-card.json", answer)])
    async with serve(agent) as upstream, aiohttp.ClientSession(raise_for_status=True) as http:
        ports = {each["name"]: free_port() for each in SIDECAR["ports"]}
        here = {f"0.0.0.0:{each['containerPort']}": f"127.0.0.1:{ports[each['name']]}" for each in SIDECAR["ports"]}
        here |= {"http://127.0.0.1:9000": upstream}
        given = dict(each.split("=") for each in shlex.split(IMAGE["ENV"]))
        given |= {each["name"]: each["value"] for each in SIDECAR["env"]}
        given = {name: here.get(text, text.replace("/secrets", f"{tmp_path}/secrets")) for name, text in given.items()}
        options = {"env": os.environ | given | {"PATH": str(Path(sys.executable).parent)}, "cwd": tmp_path}
        health_check = json.loads(IMAGE["HEALTHCHECK"].partition("CMD")[2])

        with running(json.loads(IMAGE["ENTRYPOINT"]) + json.loads(IMAGE["CMD"]), ports["a2a"], **options) as proxy:
            for probe in (SIDECAR[f"{name}Probe"]["httpGet"] for name in ("startup", "liveness", "readiness")):
                await http.get(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}")
            assert subprocess.run(health_check, **options).returncode == 0
            answered = await (await http.post(f"{proxy.url}/agents/quotes/rpc", json=send())).json()
            assert answered["result"]["task"]["metadata"][SLOT]["issuer"] == identity.did

            shutil.copytree(tmp_path / "made", tmp_path / "secrets/next", copy_function=shutil.copyfile)
            assert run("keys", "rotate", "--dir", tmp_path / "secrets/next").code == 0
            mount_as_secret(tmp_path / "secrets/next", tmp_path / "secrets/identity")
            async with asyncio.timeout(30):
                while "#key-2" not in await (await http.get(f"{proxy.url}/agents/quotes/did.json")).text():
                    await asyncio.sleep(0.1)
            proxy.process.terminate()
            assert proxy.process.wait(60) == 0
        assert subprocess.run(health_check, capture_output=True, **options).returncode == 1
    assert {each.name for each in tmp_path.iterdir()} == {"made", "secrets"}  # so a read-only root will do
