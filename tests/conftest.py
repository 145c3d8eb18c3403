import os

import a2a.client  # noqa: F401 (if its server loads first, the SDK silently loses its gRPC client for 0.3)
import pytest
from hypothesis import HealthCheck, settings
from support import DID
from support.postgres import cluster

from a2a_receipts import Identity, Verifier
from a2a_receipts.cli.throwaway_tls import throwaway_tls

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # or gRPC writes to the output of commands that tests start

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def identity(tmp_path):
    return Identity.create(tmp_path / "identity", DID)


@pytest.fixture
def verifier(identity):
    return Verifier(did_documents={identity.did: identity.document})


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return throwaway_tls(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def postgres():
    with cluster() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_location(request, tmp_path):
    """Where a new, empty ledger can be made, in each store."""
    if request.param == "sqlite":
        return str(tmp_path / "ledger.db")
    return request.getfixturevalue("postgres").new_database()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nNO_SKIPS is set, and a test skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
