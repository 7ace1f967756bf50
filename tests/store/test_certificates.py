"""A certificate that cannot be verified is a refusal, which no fallback may hide."""

import shutil
import subprocess

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from scenebook import Registry, StoreError, init_database
from scenebook.store.db.urls import postgres_arguments, read_url
from tests.postgres import SERVICE_USER, Cluster
from tests.support import insert, unavailable


def make_certificate(folder, name):
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    files = ["-subj", "/CN=db.test", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    command = [*making.split(), *files]
    subprocess.run(command, cwd=folder, user=SERVICE_USER, check=True, capture_output=True)


@pytest.fixture(scope="module")
def secured(postgres):
    """A server with a certificate that it has signed itself, for another name than its own."""
    if not shutil.which("openssl"):
        unavailable("OpenSSL is not installed")
    with Cluster() as cluster:
        for name in ("server", "other"):
            make_certificate(cluster.data, name)
        with (cluster.data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")
        cluster.stop()
        cluster.start()
        init_database(cluster.url())
        insert(cluster.url(), "s", 1, "stored")
        yield cluster


@pytest.fixture(params=["psycopg", "asyncpg"])
def render(request, secured, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # which has no root certificate

    def run(query):
        target = f"{secured.url()}?{query.format(secured.data)}"
        if request.param == "asyncpg":
            url, arguments = postgres_arguments(
                read_url(target).set(drivername="postgresql+asyncpg")
            )
            target = create_async_engine(url, connect_args=arguments)
        with Registry(target, fallback={"s": "bundled"}) as prompts:
            return prompts.render("s").text

    return run


def test_a_certificate_that_is_verified_serves(render):
    assert render("sslmode=verify-ca&sslrootcert={}/server.crt") == "stored"


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=verify-full",
        "sslmode=verify-full&sslrootcert={}/server.crt",
        "sslmode=verify-ca&sslrootcert={}/other.crt",
        "sslmode=verify-ca&sslrootcert={}/missing.crt",
        "sslmode=verify-ca&sslrootcert={}/PG_VERSION",
    ],
)
def test_one_that_is_not_raises(render, query):
    with pytest.raises(StoreError, match="sslrootcert"):
        render(query)
