import json

import pytest
from click.testing import CliRunner

from stoker import Stoker
from stoker.cli import main


class Cli:
    """Runs commands in this process, which costs far less than starting one."""

    def __init__(self, env):
        self._runner = CliRunner(env=env)

    def run(self, *words, input=None):
        return self._runner.invoke(main, [str(word) for word in words], input=input, catch_exceptions=False)

    def __call__(self, *words, input=None):
        result = self.run(*words, input=input)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *words, input=None):
        return json.loads(self(*words, "--json", input=input))

    def error(self, *words, input=None):
        result = self.run(*words, input=input)
        assert result.exit_code != 0, result.output
        assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1, result.stderr
        return result.stderr


@pytest.fixture
def cli(backend):
    return Cli({"STOKER_APP": None} | backend.env)


@pytest.fixture
def app(backend, monkeypatch):
    """An app without tasks, on the same store as `cli`."""
    for name, value in backend.env.items():
        monkeypatch.setenv(name, value)
    app = Stoker()
    app.store.migrate()
    yield app
    app.close()
