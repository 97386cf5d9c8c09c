"""Migrations, roles, views and query plans."""

import json
import random
from datetime import UTC, datetime

import psycopg
import pytest

from stoker.model.errors import InvalidInput, StoreError
from stoker.model.stored import Change, Head, Write, lane_of
from stoker.store import open_store
from tests.support.stores import FAR_OFF, LANE, LONG_AGO, add, fork, ids, move, new_job, take

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def schema(backend):
    return f"stoker_{backend.namespace}"


def refusal(url, namespace="default"):
    with pytest.raises(StoreError) as caught:
        open_store(url, namespace=namespace).survey()
    assert type(caught.value) is StoreError
    return str(caught.value)


def test_twenty_processes_start_at_once(backend, store):
    for join in [fork(lambda: add(backend.open(timeout=60))) for _ in range(20)]:
        join()
    assert store.counts() == {(LANE, "ready"): 20}


def test_the_printed_schema_is_enough_for_a_role_without_ddl(backend, store, schema, postgres_server):
    postgres_server.sql(f"CREATE ROLE {schema} LOGIN PASSWORD 'hunter2'")
    url = backend.url.replace("postgres@", f"{schema}:hunter2@")
    assert "stoker migrate" in refusal(url, backend.namespace)
    postgres_server.sql(store.schema())
    postgres_server.sql(
        f"GRANT USAGE ON SCHEMA {schema} TO {schema};"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}"
    )
    backend.url = url
    limited = backend.open()
    assert limited.migrate() == store.migrate() == 1
    add(limited)
    assert limited.settle([move(job, "succeeded", purge_at=1) for job in take(limited)], b"1\n") == []
    assert limited.purge(10) == 1
    assert "hunter2" not in repr(limited.check()) + limited.label


def test_a_namespace_may_have_a_hyphen(backend):
    store = backend.open(namespace=f"0-{backend.namespace}")
    assert add(store) == ids(take(store))


def test_a_newer_schema_is_refused(backend, store, schema, postgres_server):
    postgres_server.sql(f"INSERT INTO {schema}.migrations VALUES ({store.migrate() + 1})")
    assert "newer release" in refusal(backend.url, backend.namespace)


def test_a_database_that_cannot_be_used_is_refused(backend, schema, postgres_server):
    server = backend.url.rpartition("/")[0]
    assert "does not exist" in refusal(f"{server}/absent")
    message = refusal(backend.url.replace("postgres@", "nobody:hunter2@"))
    assert "authentication failed" in message and "hunter2" not in message
    postgres_server.sql(f"CREATE DATABASE {schema} ENCODING 'LATIN1' TEMPLATE template0")
    assert "UTF8" in refusal(f"{server}/{schema}")


@pytest.mark.parametrize("password", ["hun@ter2", "hun/ter2", "hun%ter2", "12/ter2", "h/u?ter2"])
def test_a_malformed_url_keeps_its_password(backend, password):
    with pytest.raises(InvalidInput, match="percent-encode") as caught:
        open_store(backend.url.replace("postgres@", f"postgres:{password}@"))
    assert "ter2" not in str(caught.value)


def test_check_finds_unsafe_settings(backend, store):
    assert {finding.level for finding in store.check()} == {"ok"}
    backend.url += "?options=-csynchronous_commit%3Doff"
    [risk] = [finding for finding in backend.open().check() if finding.level != "ok"]
    assert "synchronous_commit" in risk.message


def test_the_views_tell_a_jobs_story(store, schema, postgres_server):
    [job_id] = add(store, payload=rb'["a\u0000", "\\u0000", "\ud800", "\ud83d\ude00"]')
    failure = {"worker": "w0", "start": LONG_AGO, "end": LONG_AGO + 1, "outcome": "failed", "error": "x\0"}
    notes = [("attempt:t", json.dumps(failure).encode()), ("progress", b"5")]
    store.settle([move(job, "ready", notes=notes) for job in take(store)])
    assert postgres_server.sql(f"SELECT state, result, ended_at FROM {schema}.jobs") == [("ready", None, None)]
    [job] = take(store)
    store.settle([move(job, "succeeded", worker="w1", started=LONG_AGO + 2, ended=LONG_AGO + 3, result=b"7")])

    args = ["a\ufffd", "\\u0000", "\ufffd", "\U0001f600"]
    ends = [datetime.fromtimestamp(LONG_AGO + n, UTC) for n in (1, 3)]
    assert postgres_server.sql(f"SELECT id, queue, task, state, args, result, ended_at FROM {schema}.jobs") == [
        (job_id, "default", "work", "succeeded", args, 7, ends[1])
    ]
    assert postgres_server.sql(
        f"SELECT job_id, attempt, worker, ended_at, outcome, error FROM {schema}.attempts ORDER BY attempt"
    ) == [(job_id, 1, "w0", ends[0], "failed", "x\ufffd"), (job_id, 2, "w1", ends[1], "succeeded", None)]
    for view in ("jobs", "attempts"):
        with pytest.raises(psycopg.Error, match="cannot delete from view"):
            postgres_server.sql(f"DELETE FROM {schema}.{view}")


def test_counters_fold_away(store, schema, postgres_server):
    for _ in range(5):
        add(store)
    store.settle([move(job, "succeeded", purge_at=1) for job in take(store, 4)])
    assert store.purge(10) == 4
    assert postgres_server.sql(f"SELECT lane, state, delta FROM {schema}.counters") == [(LANE, "ready", 1)]


def use_everything(store):
    lane = lane_of("default", "own")
    add(store, 3, lane=lane)
    add(store, state="scheduled", due=LONG_AGO)
    store.commit(Change(writes=[Write("key:own", None, b"1", LONG_AGO)], version="v", signal=b"1\n"))
    jobs = take(store, 3, lane) + store.claim("w1", "t", [(Head(LANE, 0, 0), 2)])
    store.annotate([(jobs[0].id, jobs[0].token, [("a", b"1")]), (jobs[1].id, None, [("a", b"1")])])
    store.held("w1"), store.holders(), store.survey(), store.notes(ids(jobs), ["a"]), store.lines({"line": 2})
    store.settle([move(job, "dead", purge_at=1) for job in jobs])
    store.page([(LANE, "ready"), (LANE, "succeeded")], "", 2), store.members("m", "", 2), store.due("key", 2)
    store.read(["key:own"]), store.scan("key:", limit=2), store.scan("key:", limit=2, reverse=True)
    moves = [move(job, None) for job in store.get(ids(jobs[:2]))]
    store.commit(Change(moves=moves, writes=[Write("key:own", "v", None)], handled=[store.signals(1)[0][0]]))
    store.promote(1), store.purge(5)


@pytest.mark.parametrize("statistics", ["none", "of empty tables"])
def test_plans_made_for_empty_tables_suit_full_ones(backend, store, schema, statistics):
    store.migrate()
    tables = ("bodies", "live", "done", "notes", "records", "signals")
    with psycopg.connect(backend.url, autocommit=True) as connection:
        for table in tables:
            connection.execute(f"ALTER TABLE {schema}.{table} SET (autovacuum_enabled = off)")
            if statistics != "none":
                connection.execute(f"VACUUM ANALYZE {schema}.{table}")
        # Every call runs on this connection, whose own counts of rows read can be seen at once.
        watched = store.joined(connection)
        watched._call = watched._joinable.call
        use_everything(watched)

        many = range(2000)
        add(store, 4000)
        store.settle([move(job, "succeeded", purge_at=FAR_OFF, notes=[("a", b"1")]) for job in take(store, 2000)])
        add(store, 2000, state="scheduled", due=FAR_OFF)
        waiting = [new_job(state="waiting", hold="line", member=f"m{n}") for n in many]
        store.commit(Change(jobs=waiting, writes=[Write(f"key:{n}", "", b"1", LONG_AGO) for n in many], version="v"))
        use_everything(store)  # marks the dead index entries

        rows_read = (
            "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class"
            f" WHERE relnamespace = '{schema}'::regnamespace AND relname <> 'counters'"
        )
        with connection.transaction():
            [before] = connection.execute(rows_read).fetchone()
            use_everything(watched)
            [after] = connection.execute(rows_read).fetchone()
    assert 0 < after - before < 500


@pytest.mark.parametrize("limit", [1, 7, 150, 1000])
def test_a_page_merges_uneven_groups(store, limit):
    draw = random.Random(limit)
    jobs = [new_job(lane_of("default", f"t{int(draw.paretovariate(0.7))}")) for _ in range(600)]
    store.commit(Change(jobs=jobs))
    groups = [(job.lane, "ready") for job in jobs]
    assert store.page(groups, "", limit) == ids(jobs)[::-1][:limit]
    assert store.page(groups, jobs[300].id, limit) == ids(jobs)[299::-1][:limit]
