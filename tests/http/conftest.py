import pytest

from tests.http.support import TASKS, local


@pytest.fixture
def app(project):
    return project.write(TASKS).app


@pytest.fixture
def client(app):
    with local(app) as client:
        yield client
