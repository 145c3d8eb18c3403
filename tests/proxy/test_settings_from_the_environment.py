import tomllib
from importlib.metadata import version
from pathlib import Path
from typing import get_args, get_origin

import pytest
from support import DID, ROOT, listening_socket
from support.command_line import run

from a2a_receipts import Identity, Interceptor
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.base.settings import settings_of
from a2a_receipts.proxy.config import AgentConfig, ProxyConfig, load_config
from a2a_receipts.proxy.variables import read_variables

UPSTREAM = "http://127.0.0.1:9000"


@pytest.fixture
def given(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda **values: [monkeypatch.setenv(f"A2A_RECEIPTS_{name}", str(value)) for name, value in values.items()]


def example_of(hint, place):
    if get_origin(hint):
        first = get_args(hint)[0]
        return ("a, b", ["a", "b"]) if first is str else (first, first)
    if hint is Path or place[-1] == "ledger":
        return "x", hint(Path.cwd() / "x")
    return {str: ("x", "x"), int: ("7", 7), float: ("0.5", 0.5), bool: ("True", True)}[hint]


@pytest.mark.parametrize("from_file", [False, True])
def test_every_setting_has_a_variable(given, from_file):
    settings = [*settings_of(ProxyConfig), *((("agents", "my-one", *p), h) for p, h in settings_of(AgentConfig))]
    for place, hint in settings:
        name, text = "_".join(place).upper().replace("-", "_"), example_of(hint, place)[0]
        Path(name).write_text(f"\n{text}\n\n", "utf-8-sig", newline="\r\n")
        given(**{f"{name}_FILE": name} if from_file else {name: text})
    table = read_variables(ProxyConfig, AgentConfig)
    assert len(settings) > 60
    for place, hint in settings:
        value = table
        for name in place:
            value = value[name]
        assert value == example_of(hint, place)[1], place


def test_a_flag_wins_over_a_variable_and_that_over_the_file(given, tmp_path):
    (config := tmp_path / "etc" / "proxy.toml").parent.mkdir()
    config.write_text(f'upstream = "{UPSTREAM}"\nworkers = 2\nmode = "observe"\n[trust]\nalgorithms = ["Ed25519"]')
    given(WORKERS=3, MODE="require", TRUST_MAX_AGE=60, LEDGER="here.db")
    read = load_config(config, {"workers": 4})
    assert (read.workers, read.mode, read.trust.max_age, read.trust.algorithms) == (4, "require", 60, ("Ed25519",))
    assert read.ledger == str(tmp_path / "here.db")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"WORKERS": "SECRET"}, "A2A_RECEIPTS_WORKERS must be a whole number"),
        ({"SINGLE_USE": "SECRET"}, "true or false"),
        ({"MODE": "SECRET"}, "observe, refuse, require"),
        ({"TRUSTED_CALLERS": ""}, "is empty"),
        ({"TRUSTED_CALLERS": " , "}, "one or more values"),
        ({"TRUSTED_CALLERS": '["SECRET"]'}, "no brackets"),
        ({"TRUSTED_CALLER": "SECRET"}, "did you mean A2A_RECEIPTS_TRUSTED_CALLERS"),
        ({"TRUSTED_ISSUERS": "SECRET"}, "did you mean A2A_RECEIPTS_TRUST_TRUSTED_ISSUERS"),
        ({"AGENTS_A_MOOD": "SECRET"}, "does not end in a setting"),
        ({"LEDGER_FILE": "postgresql://me:SECRET@db/x"}, "cannot be read"),
        ({"LEDGER_FILE": "/dev/null"}, "is empty"),
        ({"LEDGER_FILE": "/dev/zero"}, "over 1 MiB"),
        ({"LEDGER_FILE": "x", "LEDGER": "SECRET"}, "keep one"),
    ],
)
def test_a_bad_variable_is_named_and_never_quoted(given, values, message):
    given(UPSTREAM=UPSTREAM, **values)
    with pytest.raises(ConfigError, match=message) as raised:
        load_config(None, {})
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize("name", ["TLS_CERT", "TLS_KEY", "TRUST_ISSUER", "ALLOW_HOST", "RESOLVER", "ALGORITHM"])
def test_a_variable_that_is_spelt_like_a_flag_does_not_pass_for_a_default(given, name):
    given(UPSTREAM=UPSTREAM, **{name: "x"})
    with pytest.raises(ConfigError, match=f"{name} is no setting; did you mean A2A_RECEIPTS_T"):
        load_config(None, {})


def test_metrics_need_an_address_of_their_own(given):
    given(UPSTREAM=UPSTREAM, LISTEN="127.0.0.1:8080", METRICS_LISTEN="127.0.0.1:8080")
    with pytest.raises(ConfigError, match="another address"):
        load_config(None, {})


def test_variables_of_others_do_not_stop_the_proxy(given, identity):
    given(UPSTREAM=UPSTREAM, SERVICE_HOST="h", PORT="p", PORT_80_TCP_ADDR="a", DESK_TOKEN="SECRET")
    done = run("proxy", "--check")
    assert done.code == 0 and done.err.count("variable_is_no_setting") == 1 and "SECRET" not in done.err


def test_the_key_and_its_passphrase_come_from_files(given, tmp_path):
    made = Identity.create(tmp_path / "made", DID, passphrase="open sesame")
    Path("passphrase").write_text("open sesame\n")
    given(UPSTREAM=UPSTREAM, DID=DID, KEY_FILE="made/key-1.pem")
    assert run("proxy", "--check").code == 2
    given(PASSPHRASE_FILE="passphrase")
    assert run("proxy", "--check").code == 0
    for identity in (Identity.from_env(), Identity.load("made")):
        assert identity.signing_key().signer.public_key == made.signing_key().signer.public_key


def test_a_check_binds_nothing_and_writes_nothing(given, tmp_path, identity):
    with listening_socket() as taken:
        Path("proxy.toml").write_text(f'upstream = "{UPSTREAM}"\nlisten = "127.0.0.1:{taken.getsockname()[1]}"')
        given(CONFIG="proxy.toml")
        before = set(tmp_path.rglob("*"))
        done = run("proxy", "--check")
    assert done.code == 0 and DID in done.out and "name the issuer" in done.out
    assert set(tmp_path.rglob("*")) == before


def test_a_check_reads_a_ledger_before_and_after_it_is_made(given, identity, ledger_location):
    given(UPSTREAM=UPSTREAM, LEDGER=ledger_location)
    assert run("proxy", "--check").code == 0
    Interceptor(identity, ledger=ledger_location).close()
    assert run("proxy", "--check").code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--identity", "nowhere"], "holds no identity"),
        (["--mode", "require"], "trusted issuers"),
        (["--ledger", "nowhere/receipts.db"], "cannot be opened"),
        (["--ledger", "identity/did.json"], "not a database"),
        (["--tls-cert", "a", "--tls-key", "b"], "not a PEM certificate"),
        (["--gate", "nothing.toml"], "nothing.toml"),
        (["--public-url", "example.org"], "must be like https"),
    ],
)
def test_a_check_refuses_what_a_start_would(given, identity, flags, message):
    done = run("proxy", "--upstream", UPSTREAM, "--check", *flags)
    assert done.code == 2 and message in done.err, done


def test_the_version_is_the_packages():
    assert run("--version")[:2] == (0, f"a2a-receipts {version('a2a-receipts')}\n")


def test_the_extra_all_has_every_extra_for_users():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (named,) = extras["all"]
    for_developers = {"test", "lint", "fuzz", "docs"}
    assert set(named.removeprefix("a2a-receipts[")[:-1].split(",")) == extras.keys() - {"all", *for_developers}
