"""Throwaway servers, and the fixtures that run a test on every store."""

import pytest

from tests.support.project import Project
from tests.support.stores import KINDS, Backend


def pytest_configure(config):
    config.addinivalue_line("markers", f"stores(*kinds): run only on these of {', '.join(KINDS)}")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("stores")
        kinds = marker.args if marker else KINDS
        assert kinds and set(kinds) <= set(KINDS), f"stores() takes some of {KINDS}"
        metafunc.parametrize("backend", kinds, indirect=True)


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    from tests.support.redis import RedisServer

    with RedisServer() as server:
        yield server


@pytest.fixture
def backend(request, tmp_path):
    kind = request.param
    if kind == "sqlite":
        url = f"sqlite:///{tmp_path}/jobs.db"
    else:
        url = request.getfixturevalue("redis_server" if kind == "redis" else "postgres_server").url
    backend = Backend(kind, url, request.getfixturevalue("redis_server").url if kind == "dispatch" else None)
    yield backend
    backend.close()


@pytest.fixture
def store(backend):
    return backend.open()


@pytest.fixture
def project(backend, tmp_path):
    with Project(backend, tmp_path) as project:
        yield project
