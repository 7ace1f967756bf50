"""A body is encoded once for each release, and is never served past it or to another tenant."""

import gc

import pytest
from starlette.testclient import TestClient

from scenebook import KeepCalls, Registry, StoreError, User
from scenebook.server import answers, create_app
from scenebook.store.read.catalog import Catalog
from tests.support import publish

LANGFUSE = "/api/public/v2/prompts/greet"
PATHS = ["/api/v1/snapshot", "/api/v1/prompts/greet", LANGFUSE]


def signed_in(request):
    tenant = request.headers.get("tenant")
    return User("ann", "reader", scopes=[f"*[tenant={tenant}]"] if tenant else [])


@pytest.fixture
def prompts(sqlite_url):
    with Registry(sqlite_url, max_staleness=0, usage=True, keep_calls=KeepCalls()) as prompts:
        for scene in ("greet", "greet[tenant=a]", "greet[tenant=b]"):
            publish(prompts, scene, f"Hello from {scene}.")
        yield prompts


@pytest.fixture
def client(prompts):
    return TestClient(create_app(prompts, sign_in=signed_in), "http://localhost")


@pytest.fixture
def encoded(monkeypatch):
    values, usual = [], answers.encode
    monkeypatch.setattr(answers, "encode", lambda value: values.append(value) or usual(value))
    return values


@pytest.mark.parametrize("path", PATHS)
def test_a_body_is_encoded_once_for_each_release(prompts, client, encoded, path):
    for number in (1, 2):
        publish(prompts, "greet", f"Number {number}.")
        assert all(f"Number {number}." in client.get(path).text for _ in range(3))
        assert len(encoded) == number


def test_each_tenant_has_its_own_snapshot(client, encoded):
    for tenant, seen in 2 * [("", "ab"), ("a", "a"), ("b", "b")]:
        text = client.get(PATHS[0], headers={"tenant": tenant}).text
        assert [each for each in "ab" if f"tenant={each}" in text] == [*seen]
    assert len(encoded) == 3


@pytest.mark.parametrize("limit", ["_MOST_BYTES", "_MOST_BODIES"])
def test_bodies_are_dropped_at_a_limit(client, encoded, monkeypatch, limit):
    monkeypatch.setattr(answers, limit, 1)
    for tenant in "aaba":
        client.get(PATHS[0], headers={"tenant": tenant})
    assert len(encoded) == 3


def test_the_bodies_of_past_releases_are_freed(prompts, client):
    kept = []
    for number in range(4):
        publish(prompts, "greet", f"Number {number}.")
        for path in PATHS:
            client.get(path, headers={"tenant": "a"}).raise_for_status()
        gc.collect()
        kept.append(len(answers._body_caches))
    assert kept[-1] <= kept[0]


def test_labels_that_an_outage_hid_come_back_with_the_database(client, monkeypatch):
    def fail(*_):
        raise StoreError("The database is away.")

    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "version", fail)
        assert client.get(LANGFUSE).json()["labels"] == ["production"]
    assert "latest" in client.get(LANGFUSE).json()["labels"]
