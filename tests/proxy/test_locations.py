import aiohttp
import pytest
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from a2a_receipts.proxy.headers import for_caller

PUBLIC = "http://localhost:8080/agent"


def relocated(location, upstream):
    return for_caller(CIMultiDict(Location=location), URL(upstream), PUBLIC)["Location"]


@pytest.mark.parametrize("upstream", ["http://127.0.0.1:9000", "http://[::1]:9000", "http://agent:9000"])
@pytest.mark.parametrize("scheme", ["http:", "https:", ""])
def test_each_name_of_the_agents_machine_is_turned_to_the_proxy(upstream, scheme):
    for host in ("localhost", "LocalHost", "127.0.0.1", "[::1]", "[0:0:0:0:0:0:0:1]", "0.0.0.0", "[::]"):
        assert relocated(f"{scheme}//{host}:9000/a?b=1#c", upstream) == f"{PUBLIC}/a?b=1#c"


def test_a_default_port_may_be_written_or_not():
    for location in ("http://agent:80/a", "http://agent/a", "https://agent/a"):
        assert relocated(location, "http://agent") == f"{PUBLIC}/a"


@pytest.mark.parametrize(
    "location",
    [
        "http://localhost:9001/callback",
        "http://localhost.example:8080/",
        "http://localhost:8080@other.example/",
        "https://login.example/?next=http://localhost:8080/",
        "app://localhost/x",
        "http://[broken",
        "http://localhost:port/",
        "/relative",
        f"{PUBLIC}/already",
    ],
)
def test_any_other_location_stays(location):
    assert relocated(location, "http://agent:8080") == location


async def test_a_redirect_to_localhost_leads_back_to_the_proxy(in_front_of):
    async def agent(request):
        raise web.HTTPFound(f"http://localhost:{request.url.port}/next")

    url, _ = await in_front_of(agent)
    async with aiohttp.request("GET", url, allow_redirects=False) as response:
        assert response.headers["Location"] == f"{url}/next"
