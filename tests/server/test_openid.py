"""Sign-in with OpenID Connect, against a real provider on loopback."""

import json
import re
import signal
import subprocess
import sys
import threading
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from operator import attrgetter

import flask
import httpx
import oidc_provider_mock
import pytest
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from authlib.oidc.core import OpenIDCode
from joserfc import jwt
from joserfc.jwk import RSAKey
from werkzeug.serving import make_server

from scenebook import ScenebookError
from scenebook.server import OpenID
from tests.server.browser import chromium, press  # noqa: F401
from tests.server.pages import Page
from tests.support import sql

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the provider's own

GROUPS = {"staff": "reader", "prompts": "editor", "support": ["author:support/*", "author:faq/*"]}
PUBLISH = {"user_prompt_template": "Hi"}


def signing_key():
    return RSAKey.import_key(flask.g.oidc_provider_mock_storage.jwk.as_dict(is_private=True))


def own_claims(client):
    return {"iss": flask.request.host_url.rstrip("/"), "aud": [client.get_client_id()]}


class Company:
    """The provider. It ignores PKCE, so that check is added here. `forged` changes ID tokens."""

    def __init__(self):
        app = oidc_provider_mock.app(require_nonce=True)
        app.before_request(self._before)
        app.after_request(self._after)
        self.server = make_server("127.0.0.1", 0, app, threaded=True)
        self.issuer = f"http://127.0.0.1:{self.server.server_port}"
        self.http = httpx.Client(base_url=self.issuer, trust_env=False, verify=False, timeout=60)
        self.challenges = set()
        self.reset()

    def reset(self):
        self.forged, self.key, self.failing, self.forgets_codes = None, None, None, False

    def _before(self):
        request = flask.request
        if self.failing and self.failing in request.path:
            return "<html><h1>502 Bad Gateway</h1></html>", 502
        if request.path == "/oauth2/authorize":
            assert request.args["code_challenge_method"] == "S256"
            self.challenges.add(request.args["code_challenge"])
        if request.path == "/oauth2/token":
            digest = sha256(request.form.get("code_verifier", "").encode()).digest()
            proven = urlsafe_b64encode(digest).rstrip(b"=").decode() in self.challenges
            if self.forgets_codes or not proven:
                return {"error": "invalid_grant", "error_description": "code expired"}, 400
        return None

    def _after(self, response):
        if flask.request.path == "/oauth2/token" and self.forged is not None:
            body, key = response.get_json(), signing_key()
            token = jwt.decode(body["id_token"], key)
            claims = {k: v for k, v in (token.claims | self.forged).items() if v is not None}
            body["id_token"] = jwt.encode(token.header, claims, self.key or key)
            response.set_data(json.dumps(body))
        return response

    def settings(self, **more):
        return OpenID(self.issuer, "scenebook", "s3cret", **{"groups": GROUPS, **more})

    def hire(self, name, groups=("prompts",), **claims):
        given = {"email": f"{name}@example.com", "email_verified": True, "groups": groups, **claims}
        self.http.put(f"/users/{name}", json=given).raise_for_status()

    def callback(self, browser, name="ann", next="", **answer):
        """Begin a sign-in, and return the address to which the provider sends the browser back."""
        there = browser.get("/sign-in/start", params={"next": next}).headers["location"]
        return self.http.post(there, data=answer or {"sub": name}).headers["location"]

    def sign_in(self, server, name="ann", *groups, **claims):
        self.hire(name, *groups, **claims)
        browser = server.browser()
        return browser, Page(browser.get(self.callback(browser, name), follow_redirects=True))


@contextmanager
def running():
    company = Company()
    thread = threading.Thread(target=company.server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield company
    finally:
        company.server.shutdown()
        thread.join()
        company.http.close()


@pytest.fixture(scope="module")
def provider():
    with pytest.MonkeyPatch.context() as patch, running() as company:
        # The provider's last release for Python 3.11 uses names that Authlib has since replaced.
        for name in ("redirect_uri", "data"):
            moved = property(attrgetter(f"payload.{name}"))
            patch.setattr(FlaskOAuth2Request, name, moved, raising=False)
        patch.setattr(OpenIDCode, "resolve_client_private_key", lambda *_: signing_key())
        patch.setattr(OpenIDCode, "get_client_claims", lambda _, client: own_claims(client))
        yield company


@pytest.fixture
def company(provider):
    provider.reset()
    provider.hire("ann")
    return provider


@pytest.fixture
def server(serve, sqlite_url, company):
    return serve(sqlite_url, sign_in=company.settings())


def is_in(browser):
    return browser.get("/api/v1/prompts").status_code == 200


def test_a_person_signs_in_and_is_credited(serve, url, company):
    server = serve(url, prefix="/tools/prompts", sign_in=company.settings())
    browser = server.browser()
    assert "/sign-in?next=" in browser.get("/releases").headers["location"]
    back = browser.get(company.callback(browser, next="/tools/prompts/releases"))
    assert back.headers["location"] == "/tools/prompts/releases"
    (secret,) = browser.cookies.values()
    made = browser.post("/api/v1/prompts/greet", json=PUBLISH).json()
    assert made["created_by"] == "ann@example.com"
    assert secret not in str(sql(url, "SELECT * FROM prompt_sessions"))
    assert server.client(secret).get("/api/v1/prompts").status_code == 401


def test_a_sign_in_and_its_session_work_across_servers(serve, url, company):
    first = serve(url, sign_in=company.settings())
    second = serve(url, beside=first, sign_in=company.settings())
    one, other = (each.client(Host="localhost") for each in (first, second))
    callback = httpx.URL(company.callback(one))
    other.cookies = one.cookies
    assert other.get(callback.raw_path.decode()).status_code == 303
    one.cookies = other.cookies
    assert is_in(one)
    other.post("/sign-out", headers={"Origin": "http://localhost"})
    assert one.cookies
    assert not is_in(one)


def test_a_session_expires_and_is_then_cleared_away(server, company):
    browser, _ = company.sign_in(server)
    assert is_in(browser)
    sql(server.database_url, "UPDATE prompt_sessions SET expires_at = '2020-01-01 00:00:00'")
    assert not is_in(browser)
    company.sign_in(server, "bo")
    assert sql(server.database_url, "SELECT name FROM prompt_sessions") == [("bo@example.com",)]


def test_revoking_a_name_ends_its_sessions(server, company, cli):
    (ann, _), (bo, _) = company.sign_in(server), company.sign_in(server, "bo")
    assert cli("token", "revoke", "ann@example.com", "--db", server.database_url).code == 0
    assert (is_in(ann), is_in(bo)) == (False, True)


@pytest.mark.parametrize(
    ("groups", "support", "billing"),
    [
        (["staff"], 403, 403),
        ("support", 202, 403),
        (["staff", "support", "unknown"], 202, 403),
        (["support", "prompts"], 200, 200),
    ],
)
def test_groups_give_roles_and_scopes(server, company, groups, support, billing):
    browser, _ = company.sign_in(server, "pat", groups)
    sent = (browser.post(f"/api/v1/prompts/{n}/a", json=PUBLISH) for n in ("support", "billing"))
    assert [each.status_code for each in sent] == [support, billing]


def test_a_weaker_roles_scope_does_not_widen_a_stronger_role(serve, sqlite_url, company):
    groups = {"all": "author", "support": "editor:support/*"}
    server = serve(sqlite_url, sign_in=company.settings(groups=groups))
    browser, _ = company.sign_in(server, "pat", ["all", "support"])
    assert browser.post("/api/v1/prompts/billing/a", json=PUBLISH).status_code == 403


@pytest.mark.parametrize("change", [{"groups": {"other": "editor"}}, {"client_id": "another"}])
def test_a_session_is_worth_what_todays_settings_give(server, serve, company, change):
    old = server.client(Host="localhost")
    old.get(httpx.URL(company.callback(old)).raw_path.decode())
    settings = {"issuer": company.issuer, "client_id": "scenebook", "groups": GROUPS} | change
    changed = serve(server.database_url, beside=server, sign_in=OpenID(**settings))
    new = changed.client(Host="localhost")
    new.cookies = old.cookies
    assert (is_in(old), is_in(new)) == (True, False)


@pytest.mark.parametrize(
    ("claims", "said"),
    [
        ({"groups": ["sales"]}, "pat@example.com is in no group"),
        ({"groups": "prompts-alumni"}, "is in no group"),
        ({"groups": None}, "is in no group"),
        ({"email_verified": False}, "has not verified the address"),
        ({"email_verified": "false"}, "has not verified the address"),
        ({"email_verified": None}, "has not verified the address"),
        ({"email": None}, "did not give your 'email'"),
    ],
)
def test_who_gets_nothing(server, company, claims, said):
    company.hire("pat", **claims)
    browser = server.browser()
    page = Page(browser.get(company.callback(browser, "pat")))
    assert (page.status, said in page.text, is_in(browser)) == (403, True, False)


def test_other_claims_can_hold_the_name_and_the_groups(serve, sqlite_url, company):
    server = serve(sqlite_url, sign_in=company.settings(name_claim="upn", groups_claim="roles"))
    claims = {"upn": "pat@corp", "roles": ["prompts"], "email_verified": None}
    browser, _ = company.sign_in(server, "pat", [], **claims)
    assert browser.post("/api/v1/prompts/a", json=PUBLISH).json()["created_by"] == "pat@corp"


def test_claims_that_the_id_token_lacks_are_asked_for(server, company):
    company.forged = {"groups": None, "email": None, "email_verified": None}
    assert is_in(company.sign_in(server)[0])


@pytest.mark.parametrize(
    ("forged", "logged"),
    [
        ({"aud": "another-client"}, "aud"),
        ({"iss": "http://127.0.0.1/another"}, "iss"),
        ({"nonce": "another"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"exp": 1_000_000_000}, "expired"),
        ({}, "bad_signature"),
    ],
)
def test_a_wrong_id_token_is_refused(server, company, caplog, forged, logged):
    company.forged, company.key = forged, None if forged else RSAKey.generate_key()
    browser, page = company.sign_in(server)
    assert ("could not be accepted" in page.text, is_in(browser)) == (True, False)
    assert logged in next(r.getMessage() for r in caplog.records if r.name == "scenebook")


def test_a_code_works_once_in_time_and_only_in_its_own_browser(server, company):
    browser, stranger, copy = server.browser(), server.browser(), server.browser()
    callback = company.callback(browser)
    copy.cookies = browser.cookies
    company.callback(stranger)
    assert "another browser" in Page(stranger.get(callback)).text
    assert browser.get(callback).status_code == 303
    assert browser.get(callback).headers["location"] == "/"  # the Back button
    assert "could not be accepted" in Page(copy.get(callback)).text
    late = company.callback(stranger)
    company.forgets_codes = True
    assert "could not be accepted" in Page(stranger.get(late)).text
    assert [is_in(each) for each in (browser, stranger, copy)] == [True, False, False]


def test_two_tabs_sign_in_at_once_and_never_to_another_site(server, company):
    browser = server.browser()
    tabs = [company.callback(browser, next=next) for next in ("/releases", "//site.test")]
    assert [browser.get(tab).headers["location"] for tab in tabs] == ["/releases", "/"]


def test_a_refusal_at_the_provider_is_shown(server, company):
    browser = server.browser()
    page = Page(browser.get(company.callback(browser, action="deny")))
    assert ("did not let you in" in page.text, is_in(browser)) == (True, False)


@pytest.mark.parametrize("failing", ["/token", "/jwks"])
def test_a_provider_that_fails_halfway(server, company, failing):
    company.failing = failing
    _, page = company.sign_in(server)
    assert (page.status, "is not answering" in page.text) == (502, True)
    company.failing = None
    assert is_in(company.sign_in(server)[0])


def test_sessions_and_tokens_outlive_the_provider(serve, sqlite_url, provider):
    with running() as company:
        server = serve(sqlite_url, sign_in=company.settings())
        browser, _ = company.sign_in(server)
    assert is_in(browser)
    started_since = serve(sqlite_url, beside=server, sign_in=company.settings())
    assert is_in(started_since.reader)
    page = Page(started_since.browser().get("/sign-in/start"))
    assert (page.status, "is not answering" in page.text) == (502, True)


def test_tokens_open_the_api_and_not_the_pages(server, company):
    for path in ("/api/v1/prompts", "/api/public/v2/prompts", "/metrics"):
        assert server.editor.get(path).status_code == 200
    assert server.editor.get("/").status_code == 401
    assert server.editor.post("/edit", data={"name": "a"}).status_code == 401
    browser, _ = company.sign_in(server)
    (name,) = browser.cookies
    assert not is_in(server.client(Cookie=f"{name}={server.editor_token}"))
    visitor = server.browser()
    assert "token" not in Page(visitor.get("/sign-in")).fields
    visitor.post("/sign-in", data={"token": server.editor_token})
    assert not visitor.cookies


def test_behind_a_proxy_the_address_and_the_cookie_are_https(serve, sqlite_url, company):
    server = serve(sqlite_url, sign_in=company.settings(), hosts=["prompts.test"])
    started = server.client(Host="prompts.test").get("/sign-in/start")
    asked = httpx.URL(started.headers["location"]).params
    assert asked["redirect_uri"] == "https://prompts.test/sign-in/callback"
    assert {"Secure", "HttpOnly"} <= set(started.headers["set-cookie"].split("; "))


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"issuer": "http://login.test"}, "must be an https://"),
        ({"issuer": "login.test"}, "must be an https://"),
        ({"client_id": ""}, "client id"),
        ({"groups": {}}, "Nobody could sign in"),
        ({"groups": {"a": "admin"}}, "The group 'a' is given 'admin'"),
        ({"groups": {"a": "editor:"}}, "is not a pattern"),
        ({"groups": {"a": "reader:support/*"}}, "reader changes nothing"),
        ({"session_hours": 0}, "A session lasts"),
    ],
)
def test_settings_that_cannot_work(wrong, said):
    right = {"issuer": "https://login.test", "client_id": "a", "groups": GROUPS}
    assert "s3cret" not in repr(OpenID(**right, client_secret="s3cret"))
    with pytest.raises(ScenebookError, match=re.escape(said)):
        OpenID(**right | wrong)


def test_serve_names_what_is_missing(cli, sqlite_url, company):
    def refusal(*flags):
        return " ".join(cli("serve", "--db", sqlite_url, *flags).err.split())

    whole = ["--oidc-issuer", company.issuer, "--oidc-client", "a", "--oidc-group"]
    assert "--oidc-issuer" in refusal("--oidc-group", "a=editor")
    assert "GROUP=ROLE" in refusal(*whole, "editors")
    cli("init", "--to", "0002", "--db", sqlite_url)
    assert "scenebook init" in refusal(*whole, "a=editor")


def test_serve_signs_a_browser_in(chromium, sqlite_url, company, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SCENEBOOK_OIDC_SECRET", "s3cret")
    company.hire("pat", ["cn=help,ou=teams"])
    command = [sys.executable, "-m", "scenebook", "serve", "--port", "0", "--db", sqlite_url]
    command += ["--oidc-issuer", company.issuer, "--oidc-client", "scenebook"]
    command += ["--oidc-group", "cn=help,ou=teams=author:*[role=editor]"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            origin = re.search(r"http://\S+", child.stderr.readline())[0]
            with chromium.new_context() as context:
                # The provider's own page asks for a style sheet from the web.
                context.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda r: r.abort())
                page = context.new_page()
                page.goto(f"{origin}/releases")
                press(page, "Sign in")
                page.locator("input[name=sub]").fill("pat")
                page.keyboard.press("Enter")
                page.wait_for_url(f"{origin}/releases")
                assert "pat@example.com" in page.inner_text("header")
                press(page, "Sign out")
                page.wait_for_url(f"{origin}/sign-in")
        finally:
            child.send_signal(signal.SIGINT)
        assert "/sign-in/link" not in child.stderr.read()
