"""Single sign-on against npm's oidc-provider, over TLS with a private CA."""

import asyncio
import json
import time
import tomllib
from dataclasses import replace
from functools import partial

import aiohttp
import pytest
from support import doc_example, free_port
from support.browser import chromium, new_page
from support.desk_pages import assert_usable
from support.processes import node, running
from support.sealing import WIRE
from yarl import URL

pytest.importorskip("webauthn")
pytest.importorskip("authlib")

from support.desks import Person, plain

from a2a_receipts.base.encoding import b64url
from a2a_receipts.base.errors import ConfigError, ReceiptsError
from a2a_receipts.base.settings import build
from a2a_receipts.cli.throwaway_tls import throwaway_tls
from a2a_receipts.seal.desk import accounts, decisions
from a2a_receipts.seal.desk.config import DeskConfig, DeskLimits, Grant, SignOnSettings

SECRET = "a secret: with+odd%characters"
DISCOVERY = "/.well-known/openid-configuration"
GROUPS = {
    "leads": Grant(tenant="acme", authority=5),
    "clerks": Grant(tenant="acme", authority=1),
    "others": Grant(tenant="other", authority=5),
}


@pytest.fixture(scope="module")
def provider_process(tmp_path_factory):
    tls, port = throwaway_tls(tmp_path_factory.mktemp("provider")), free_port()
    with running([*node("oidc_provider.mjs", "oidc-provider"), port, tls.cert_file, tls.key_file], port):
        yield f"https://localhost:{port}", tls


class Organisation:
    def __init__(self, office, issuer, tls):
        self.office, self.issuer, self.tls, self.people = office, issuer, tls.client_context(), {}
        self.settings = SignOnSettings(
            issuer=issuer, client_id="desk", client_secret_env="DESK_CLIENT_SECRET", groups=GROUPS, ca_file=tls.ca_file
        )

    async def start_desk(self, **changed):
        await self.office.start({"sign_on": replace(self.settings, **changed)})

    async def set(self, **world):
        async with self.office.http.post(f"{self.issuer}/control", json=world, ssl=self.tls) as response:
            assert response.ok

    async def put(self, subject, *groups):
        self.people[subject] = {"name": subject.title(), "email": f"{subject}@acme.example", "groups": groups}
        await self.set(people=self.people)

    async def member(self, subject, group="leads"):
        await self.put(subject, group)
        member = Member(self, subject)
        assert (await member.sign_on())["needs_passkey"] and await member.enrol() == {}
        member.reference = (await member.call("me"))["reference"]
        return member


class Member(Person):
    def __init__(self, organisation, subject):
        super().__init__(organisation.office, None, None)
        self.organisation, self.subject, self.trip, self.message = organisation, subject, "", ""

    async def call(self, path, headers=None, **body):
        body = {name: value for name, value in body.items() if value is not None}
        cookies = {"Cookie": f"desk={self.session}; desk-sign-on={self.trip}"}
        reply = await super().call(path, cookies | (headers or {}), **body)
        if "desk-sign-on" in self.response.cookies:
            self.trip = self.response.cookies["desk-sign-on"].value
        self.message = (await self.response.json()).get("error")
        return reply

    async def visit_provider(self, return_to="/", **changed):
        """The query with which the provider sends the browser back."""
        url = URL((await self.call("sign-on/start", return_to=return_to))["url"]).update_query(changed)
        async with aiohttp.ClientSession() as browser:
            while url.path != "/sign-on":
                asked = url.with_query(who=self.subject) if url.path.startswith("/interaction") else url
                async with browser.get(asked, ssl=self.organisation.tls, allow_redirects=False) as response:
                    url = url.join(URL(response.headers["Location"]))
        return f"?{url.raw_query_string}"

    async def sign_on(self, return_to="/", **changed):
        return await self.call("sign-on/finish", query=await self.visit_provider(return_to, **changed))


@pytest.fixture
async def organisation(provider_process, office, monkeypatch):
    monkeypatch.setenv("DESK_CLIENT_SECRET", SECRET)
    organisation = Organisation(office, *provider_process)
    await organisation.start_desk()
    client = {"redirect_uri": f"{office.origin}/sign-on", "secret": SECRET, "method": "client_secret_basic"}
    await organisation.set(
        **client, people={}, key=0, refresh_tokens=True, groups_in_id_token=False, down=[], silent=False, replies={}
    )
    return organisation


async def state_of(office, parked):
    return (await office.get(parked["collect_url"]))[1]["state"]


async def operators_alerts(office):
    query = "SELECT detail FROM alerts WHERE kind = 'sign_on_failing'"
    return await office.desk.run(lambda database: " ".join(detail for (detail,) in database.execute(query)))


@pytest.mark.parametrize(
    "world",
    [{}, {"groups_in_id_token": True, "down": ["/me"]}, {"refresh_tokens": False}, {"method": "client_secret_post"}],
)
async def test_a_group_gives_tenant_and_authority_and_leaving_it_stops_the_next_decision(organisation, office, world):
    await organisation.set(**world)
    lead, parked, later = await organisation.member("lead"), await office.ask(), await office.ask(WIRE)
    me = await lead.call("me")
    assert (plain(me["tenant"]), me["authority"], plain(me["label"])) == ("acme", 5, "Lead (lead@acme.example)")
    await lead.call("show", action=parked["id"])
    assert await lead.call("decide", action=parked["id"], decision="approved") == "PASSKEY_REFUSED"
    assert await lead.decide(parked) == {}
    (entry,) = await office.seals(parked)
    assert entry["approver"] == lead.reference and "acme.example" not in entry["seal"]
    assert "approver_joined" in await lead.alerts()

    await organisation.put("lead", "strangers")
    assert await lead.decide(later) == "SIGNED_OUT" and "no group" in lead.message
    assert await lead.call("me") == "SIGNED_OUT" and await lead.sign_on() == "SIGN_ON_REFUSED"
    await organisation.put("lead", "clerks", "leads")
    assert await lead.sign_on() == {"return_to": "/", "needs_passkey": False}
    assert await lead.decide(later) == {}


async def test_an_open_session_ends_once_the_providers_word_is_old(organisation, monkeypatch):
    lead = await organisation.member("lead")
    await organisation.put("lead")
    assert await lead.rows("pending") == []
    monkeypatch.setattr(DeskLimits, "groups_seconds", 0)
    assert await lead.call("list", name="pending") == "SIGNED_OUT"


@pytest.mark.parametrize("becomes", [["strangers"], ["clerks"], ["others"], "deleted"])
async def test_a_first_approval_ends_with_its_persons_group_even_across_a_restart(organisation, office, becomes):
    first, second, parked = await organisation.member("first"), await office.person(authority=5), await office.ask(WIRE)
    assert await first.decide(parked) == {} and await first.call("sign-out") == {}
    await organisation.start_desk()
    if becomes == "deleted":
        await organisation.set(people={})
    else:
        await organisation.put("first", *becomes)
    assert await second.decide(parked) == {} and await state_of(office, parked) == "pending"
    await organisation.put("first", "leads")
    await first.sign_on()
    assert await state_of(office, parked) == "pending"
    assert await first.decide(parked) == {} and await state_of(office, parked) == "approved"


async def test_a_waiting_approval_is_withdrawn_without_anyone_asking(organisation, office, monkeypatch):
    first, parked = await organisation.member("first"), await office.ask(WIRE)
    assert await first.decide(parked) == {}
    waiting = partial(decisions.waiting_approvers, action_id=parked["id"])
    assert await office.desk.run(waiting) == [first.reference]
    await organisation.put("first")
    monkeypatch.setattr(DeskLimits, "groups_seconds", 0.05)
    await organisation.start_desk()
    async with asyncio.timeout(30):
        while await office.desk.run(waiting):
            await asyncio.sleep(0.05)


async def test_a_silent_provider_stops_reading_but_not_signing_out(organisation, office, monkeypatch):
    lead = await organisation.member("lead")
    await organisation.start_desk()
    await organisation.set(silent=True)
    monkeypatch.setattr(DeskLimits, "provider_seconds", 0.3)
    assert await asyncio.gather(*(lead.call("me") for _ in range(3))) == ["SIGN_ON_UNAVAILABLE"] * 3
    assert "did not answer within" in await operators_alerts(office)
    assert (await lead.call("sign-out"), await lead.call("me")) == ({}, "SIGNED_OUT")


async def test_a_first_approval_outlasts_a_sign_out_a_restart_and_a_new_signing_key(organisation, office):
    await organisation.set(groups_in_id_token=True)
    first, second, parked = (
        await organisation.member("first"),
        await organisation.member("second"),
        await office.ask(WIRE),
    )
    assert await first.decide(parked) == {} and await first.call("sign-out") == {}
    await organisation.start_desk()
    await organisation.set(key=1)
    assert await second.decide(parked) == {}
    assert {each["approver"] for each in await office.seals(parked)} == {first.reference, second.reference}
    await office.desk.run(accounts.sweep)
    assert (await office.desk.run(lambda database: accounts.approver(database, first.reference)))["tokens"] is None


@pytest.mark.parametrize("down", ["/", "/token", "/jwks"])
async def test_nothing_counts_while_the_provider_cannot_be_asked_and_nothing_is_lost(organisation, office, down):
    lead, invited = await organisation.member("lead"), await office.person(authority=5)
    parked, other = await office.ask(WIRE), await office.ask()
    assert await lead.decide(parked) == {}
    await organisation.set(down=[down])
    assert await lead.decide(other) == "SIGN_ON_UNAVAILABLE" and "nothing was done" in lead.message
    assert await invited.decide(parked) == "SIGN_ON_UNAVAILABLE" and await state_of(office, parked) == "pending"
    assert await invited.decide(other) == {} and await operators_alerts(office)
    await organisation.set(down=[])
    assert await invited.decide(parked) == {} and await state_of(office, parked) == "approved"


async def test_requests_at_once_do_not_spend_one_refresh_token_twice(organisation, monkeypatch):
    lead = await organisation.member("lead")
    monkeypatch.setattr(DeskLimits, "groups_seconds", 0)
    tabs = [Member(organisation, "lead") for _ in range(6)]
    for tab in tabs:
        tab.session = lead.session
    assert [each["reference"] for each in await asyncio.gather(*(tab.call("me") for tab in tabs))] == [
        lead.reference
    ] * 6


async def test_one_subject_is_one_approver_and_cannot_swap_in_a_passkey(organisation, office):
    await organisation.put("lead", "leads")
    early = Member(organisation, "lead")
    await early.sign_on()
    assert await early.call("list", name="pending") == "SIGNED_OUT"
    lead, thief, parked = await organisation.member("lead"), Member(organisation, "lead"), await office.ask(WIRE)
    assert (await early.enrol(), await early.call("me")) == ("SIGNED_OUT", "SIGNED_OUT")
    assert not (await thief.sign_on())["needs_passkey"]
    assert (await thief.enrol(), await thief.decide(parked)) == ("ALREADY_ENROLLED", "PASSKEY_REFUSED")
    assert await lead.decide(parked) == {}
    await lead.sign_on()
    assert await lead.decide(parked) == "SAME_APPROVER" and len(await lead.rows("approvers")) == 1


async def test_a_passkey_alone_signs_nobody_in_and_a_revoked_person_stays_out(organisation, office):
    lead, colleague = await organisation.member("lead"), await office.person(authority=5)
    assert await lead.with_passkey("sign-in") == "USE_SIGN_ON"
    assert await colleague.with_passkey("sign-in") == {}
    assert await colleague.with_passkey("revoke", kind="approver", name=lead.reference) == {}
    assert await lead.sign_on() == "SIGN_ON_REFUSED" and "revoked" in lead.message
    assert (await lead.call("me"), await lead.enrol()) == ("SIGNED_OUT", "SIGNED_OUT")
    with pytest.raises(ReceiptsError, match="revoked"):
        await office.desk.run(lambda database: accounts.invite_again(database, lead.reference, 60))


async def test_a_lost_passkey_is_replaced_by_the_operators_link_together_with_a_sign_on(organisation, office):
    lost, new, parked = await organisation.member("lead"), Member(organisation, "lead"), await office.ask()
    await office.desk.run(lambda database: accounts.invite_again(database, lost.reference, -1))
    await office.desk.run(accounts.sweep)
    assert (await lost.call("me"), await new.sign_on()) == ("SIGNED_OUT", "SIGN_ON_REFUSED")
    new.invitation = await office.desk.run(lambda database: accounts.invite_again(database, lost.reference, 60))
    assert await new.enrol() == {}
    assert (await new.call("me"), await new.with_passkey("sign-in")) == ("SIGNED_OUT", "USE_SIGN_ON")
    await lost.sign_on(), await new.sign_on()
    assert (await lost.decide(parked), await new.decide(parked)) == ("PASSKEY_REFUSED", {})
    assert (await office.seals(parked))[0]["approver"] == lost.reference


@pytest.mark.parametrize("change", ["no sign-on", "another client", "group not listed"])
async def test_changed_settings_end_what_the_old_ones_gave(organisation, office, change):
    lead = await organisation.member("lead")
    changed = {"client_id": "new"} if change == "another client" else {"groups": {"clerks": GROUPS["clerks"]}}
    await (office.start() if change == "no sign-on" else organisation.start_desk(**changed))
    assert (await lead.call("me"), await lead.with_passkey("sign-in")) == ("SIGNED_OUT", "USE_SIGN_ON")


async def test_groups_of_two_tenants_admit_nobody_new_and_move_nobody(organisation):
    lead, new = await organisation.member("lead", "clerks"), Member(organisation, "new")
    for subject in ("lead", "new"):
        await organisation.put(subject, "clerks", "others")
    assert await new.sign_on() == "SIGN_ON_REFUSED" and "more than one tenant" in new.message
    await lead.sign_on()
    me = await lead.call("me")
    assert (plain(me["tenant"]), me["authority"]) == ("acme", 1)


async def test_someone_who_moves_is_a_newcomer_and_neither_tenant_reaches_into_the_other(organisation, office):
    mover, stays, host = await organisation.member("lead"), await office.person(), await office.person("other", 5)
    old, parked = mover.reference, await office.ask()
    await mover.decide(parked)
    await organisation.put("lead", "others")
    assert await mover.decide(await office.ask(WIRE)) == "SIGNED_OUT" and "another tenant" in mover.message
    moved = await organisation.member("lead", "others")
    assert moved.reference != old and "approver_joined" in await host.alerts()
    seal_id = (await stays.status(parked))["decisions"][0]["seal_id"]
    assert plain((await stays.call("revoke/preview", kind="seal", name=seal_id))["person"]["tenant"]) == "acme"
    assert await host.with_passkey("revoke", kind="approver", name=old) == "NOT_FOUND"

    await organisation.put("lead", "leads")
    assert not (await mover.sign_on())["needs_passkey"] and (await mover.call("me"))["reference"] == old
    assert await moved.call("me") == "SIGNED_OUT"
    assert await mover.with_passkey("revoke", kind="approver", name=old) == {}
    await organisation.put("lead", "others")
    assert not (await moved.sign_on())["needs_passkey"]
    await organisation.put("lead", "leads")
    assert await mover.sign_on() == "SIGN_ON_REFUSED" and await moved.call("me") == "SIGNED_OUT"


async def test_replacing_a_passkey_withdraws_what_it_approved_at_once(organisation, office):
    lead, colleague, parked = await organisation.member("lead"), await office.person(), await office.ask(WIRE)
    await lead.decide(parked)
    await office.desk.run(lambda database: accounts.invite_again(database, lead.reference, 60))
    assert [each["withdrawn"] for each in (await colleague.status(parked))["decisions"]] == [True]


async def test_a_sign_on_finishes_only_in_its_own_browser_once_and_in_time(organisation, office, monkeypatch):
    await organisation.put("lead", "leads")
    lead, victim = Member(organisation, "lead"), Member(organisation, "lead")
    query = await lead.visit_provider()
    assert await victim.call("sign-on/finish", query=query) == "SIGN_ON_REFUSED"
    own = URL(await victim.visit_provider())
    swapped = own.update_query(code=URL(query).query["code"])  # only PKCE stands in its way
    for wrong in (query, str(swapped), str(own.update_query(iss="https://other.example")), "", "state=\u00e9", [1]):
        assert await victim.call("sign-on/finish", query=wrong) == "SIGN_ON_REFUSED"
    query, trip = await lead.visit_provider(), lead.trip
    assert await lead.call("sign-on/finish", {"Origin": organisation.issuer}, query=query) == "CROSS_SITE"
    assert await lead.call("sign-on/finish", {"Authorization": "Bearer x"}, query=query) == "TOKEN_REFUSED"
    assert (await lead.call("sign-on/finish", query=query))["needs_passkey"]
    lead.trip = trip
    assert await lead.call("sign-on/finish", query=query) == "SIGN_ON_REFUSED"
    stranger = Member(organisation, "stranger")
    assert await stranger.sign_on() == "SIGN_ON_REFUSED" and "did not sign you in" in stranger.message
    query, now = await victim.visit_provider(), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 602)
    assert await victim.call("sign-on/finish", query=query) == "SIGN_ON_REFUSED" and not victim.session


async def test_only_a_page_of_the_desk_is_returned_to(organisation):
    lead = await organisation.member("lead")
    for page in ("/actions/0a1b", "/history?page=2"):
        assert (await lead.sign_on(page))["return_to"] == page
    for page in ("//evil.example", "/\\evil.example", "https://evil.example", "javascript:1", "/sign-on", 7):
        assert (await lead.sign_on(page))["return_to"] == "/"


async def test_an_id_token_counts_only_with_the_right_key_issuer_audience_nonce_and_time(organisation):
    from joserfc import jwk, jwt

    await organisation.put("lead", "leads")
    key, other = (jwk.RSAKey.generate_key(2048, {"kid": "ours"}) for _ in range(2))

    async def sign_on(sign=lambda claims: jwt.encode({"alg": "RS256", "kid": "ours"}, claims, key), **changed):
        lead = Member(organisation, "lead")
        query = await lead.visit_provider()
        nonce = json.loads(organisation.office.desk.sign_on._trips.decrypt(lead.trip))["nonce"]
        claims = {"iss": organisation.issuer, "sub": "lead", "aud": "desk", "nonce": nonce, "groups": ["leads"]}
        claims |= {"iat": int(time.time()), "exp": int(time.time()) + 60} | changed
        replies = {"/token": {"id_token": sign(claims)}, "/jwks": {"keys": [key.as_dict(private=False)]}}
        replies[DISCOVERY] = {"id_token_signing_alg_values_supported": ["RS256", "HS256", "none"]}
        await organisation.set(replies=replies)
        await lead.call("sign-on/finish", query=query)
        return bool(lead.session)

    assert await sign_on() and await sign_on(groups="leads")
    wrong = [{"iss": "https://other.example"}, {"aud": "other"}, {"aud": ["desk", "other"]}, {"azp": "other"}]
    wrong += [{"nonce": "other"}, {"nonce": None}, {"exp": 1}, {"sub": ""}, {"sub": 7}]
    wrong += [{"groups": "team-leads"}, {"groups": {"leads": 1}}, {"groups": [["leads"]]}]
    public = jwk.OctKey.import_key(key.as_dict()["n"])
    wrong += [
        {"sign": lambda claims: jwt.encode({"alg": "RS256", "kid": "ours"}, claims, other)},
        {"sign": lambda claims: jwt.encode({"alg": "HS256", "kid": "ours"}, claims, public)},
        {
            "sign": lambda claims: ".".join(
                b64url(each) for each in (b'{"alg":"none"}', json.dumps(claims).encode(), b"")
            )
        },
        {"sign": lambda _: None},
    ]
    assert [changed for changed in wrong if await sign_on(**changed)] == []


@pytest.mark.parametrize(
    ("world", "settings", "cause"),
    [
        ({"replies": {DISCOVERY: {"issuer": "https://other.example"}}}, {}, "does not match"),
        ({"replies": {DISCOVERY: {"authorization_endpoint": "javascript:1"}}}, {}, "not an https:// URL"),
        ({"replies": {DISCOVERY: {"padding": "x" * 2**20}}}, {}, "larger than"),
        ({"replies": {"/me": {"sub": "other"}}}, {}, "sub does not match"),
        ({"secret": "another"}, {}, "invalid_client"),
        ({}, {"ca_file": None}, "CERTIFICATE_VERIFY_FAILED"),
    ],
)
async def test_a_provider_that_cannot_be_trusted_admits_nobody_and_the_operator_learns_why(
    organisation, office, world, settings, cause
):
    await organisation.put("lead", "leads")
    await organisation.set(**world)
    await organisation.start_desk(**settings)
    lead = Member(organisation, "lead")
    started = await lead.call("sign-on/start")
    assert (started if isinstance(started, str) else await lead.sign_on()) == "SIGN_ON_UNAVAILABLE"
    assert cause in await operators_alerts(office)


async def test_the_desks_file_holds_no_token(organisation, office):
    await organisation.set(replies={"/token": {"refresh_token": "a-refresh-token"}})
    await organisation.put("lead", "leads")
    assert (await Member(organisation, "lead").sign_on())["needs_passkey"]
    assert b"a-refresh-token" not in office.store.read_bytes()


async def test_the_documented_settings_load_and_wrong_ones_are_explained(office, tmp_path, monkeypatch):
    table = tomllib.loads(doc_example("test_the_documented_settings_load_and_wrong_ones_are_explained"))
    settings = build(DeskConfig, table, tmp_path).sign_on
    assert settings.groups["finance-leads"] == Grant(tenant="acme", authority=3)
    for changed, message in [
        ({"issuer": "http://login.example"}, "https://"),
        ({"groups": {}}, "at least one group"),
        ({"groups": {"a": {"tenant": "acme", "authority": 0}}}, "authority"),
        ({"client_secret": "x"}, "did you mean client_secret_env"),
    ]:
        with pytest.raises(ConfigError, match=message):
            build(DeskConfig, {"sign_on": table["sign_on"] | changed}, tmp_path)
    assert await (await office.person()).call("sign-on/start") == "SIGN_ON_REFUSED"
    monkeypatch.delenv(settings.client_secret_env, raising=False)
    with pytest.raises(ConfigError, match=settings.client_secret_env):
        await office.start({"sign_on": settings})


async def test_in_a_browser_an_approval_link_leads_through_the_provider_and_back(organisation, office):
    await organisation.put("lead", "leads")
    parked, later = await office.ask(), await office.ask(WIRE)
    # The provider is https://localhost and the desk http://localhost, which are different sites to a browser.
    async with chromium() as browser, new_page(browser, ignore_https_errors=True) as page:
        devtools = await page.context.new_cdp_session(page)
        await devtools.send("WebAuthn.enable")
        kind = dict.fromkeys(("hasResidentKey", "hasUserVerification", "isUserVerified"), True)
        kind |= {"protocol": "ctap2", "transport": "internal", "defaultBackupEligibility": True}
        await devtools.send("WebAuthn.addVirtualAuthenticator", {"options": kind | {"defaultBackupState": True}})

        async def press(name):
            await page.get_by_role("button", name=name).first.click()

        await page.goto(parked["approval_url"])
        await page.get_by_role("button", name="Sign in with your organisation").wait_for()
        await assert_usable(page)
        await press("Sign in with your organisation")
        await page.locator("input[name=who]").fill("lead")
        await press("Continue")
        await press("Create a passkey")
        await page.wait_for_url(parked["approval_url"])
        async with page.expect_response("**/api/decide/options") as asked, page.expect_response("**/api/decide"):
            await press("Approve")
        assert (await (await asked.value).json())["options"]["allowCredentials"][0]["transports"] == ["internal"]
        assert await state_of(office, parked) == "approved"

        await press("Sign out")
        await page.get_by_role("button", name="Sign in with your organisation").wait_for()
        await page.goto(later["approval_url"])
        await press("Sign in with your organisation")
        await page.get_by_role("button", name="Approve").wait_for()
        assert page.url == later["approval_url"]
        await organisation.put("lead")
        await press("Approve")
        await page.get_by_text("You are in no group").first.wait_for()
