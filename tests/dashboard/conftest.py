import pytest

from tests.dashboard.support import TASKS, open_dashboard


@pytest.fixture
def tasks(project):
    return project.write(TASKS)


@pytest.fixture
def app(tasks):
    return tasks.app


@pytest.fixture
def client(app):
    with open_dashboard(app) as client:
        yield client
