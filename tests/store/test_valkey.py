"""The contract's tests of jobs, records and hints again, on Valkey."""

import pytest

from stoker.store import open_store
from tests.store.test_contract_hints import *  # noqa: F403
from tests.store.test_contract_jobs import *  # noqa: F403
from tests.store.test_contract_records import *  # noqa: F403
from tests.support.redis import RedisServer
from tests.support.stores import Backend

pytestmark = pytest.mark.stores("redis")
del test_sql_stores_order_ready_jobs_by_due_time_before_id  # noqa: F821


@pytest.fixture(scope="module")
def valkey_url():
    with RedisServer(program="valkey-server") as server:
        yield server.url.replace("redis:", "valkey:")


@pytest.fixture
def backend(request, valkey_url):
    backend = Backend(request.param, valkey_url)
    yield backend
    backend.close()


def test_check_names_valkey(valkey_url):
    findings = open_store(valkey_url).check()
    assert findings[0].message.startswith("Valkey ")
    assert {finding.level for finding in findings} == {"ok"}
