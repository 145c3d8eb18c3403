"""Ways in which a ledger fails for a while. Each takes the ledger's location and pytest's request."""

import os
import signal
from contextlib import closing, contextmanager
from pathlib import Path

from a2a_receipts.ledger.database import connect


@contextmanager
def locked(location, _):
    with closing(connect(location)) as other, other.writing():
        yield


@contextmanager
def taken_away(location, _):
    os.rename(location, f"{location}.away")
    yield
    assert not Path(location).exists()
    os.rename(f"{location}.away", location)


@contextmanager
def stopped(_, request):
    postgres = request.getfixturevalue("postgres")
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def frozen(location, _):
    with closing(connect(location)) as database:
        ours = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        backends = database.execute(f"{ours} AND backend_type = 'client backend'")
    ((backend,),) = backends
    os.kill(backend, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(backend, signal.SIGCONT)
