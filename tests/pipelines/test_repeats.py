"""Steps, `once`, and enqueueing inside the caller's transaction."""

import asyncio
import sqlite3
from contextlib import closing

import asyncpg
import psycopg
import pytest

from stoker import NotFound, StoreError, chain
from tests.support.checks import outcomes

SQL_STORES = pytest.mark.stores("sqlite", "postgres", "dispatch")


def connect(project):
    if project.backend.kind == "sqlite":
        return closing(sqlite3.connect(project.app.store.path, timeout=30))
    return closing(psycopg.connect(project.backend.url))


def test_a_job_killed_at_page_41_resumes_there(project):
    tasks = project.write("""
        from datetime import date

        def render(page: int) -> date:
            mark(page=page)
            if page == 41 and current_job().attempt == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            current_job().tally("pages")
            return date.fromordinal(page)

        @app.task
        def convert() -> int:
            return sum(current_job().step(f"page-{page}", render, page).toordinal() for page in range(1, 235))

        async def fetch() -> int:
            mark("fetch")
            return 7

        @app.task(retry=Retry([0]))
        async def twice() -> int:
            return await current_job().astep("fetch", fetch) // (current_job().attempt - 1)
    """)
    convert, twice = tasks.convert.enqueue(), tasks.twice.enqueue()
    project.drain()
    assert [mark.page for mark in project.marks("run")] == [*range(1, 42), *range(41, 235)]
    assert (convert.result(), project.app.get(convert.id).tallies) == (sum(range(235)), {"pages": 234})
    assert (twice.result(), len(project.marks("fetch"))) == (7, 1)


@SQL_STORES
def test_once_commits_an_effect_once_under_kills(project):
    table = f"charges_{project.backend.namespace}"
    tasks = project.write(f"""
        import sqlite3

        @app.task
        def charge():
            job, url = current_job(), os.environ["STOKER_URL"]
            connection = sqlite3.connect(url[10:]) if url.startswith("sqlite") else __import__("psycopg").connect(url)
            if job.once("charge", connection=connection):
                connection.execute("INSERT INTO {table} VALUES (%d)" % job.attempt)
            if job.attempt > 1:
                connection.commit()
            if job.attempt < 4:
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    handle = tasks.charge.enqueue()
    with connect(project) as connection:
        connection.execute(f"CREATE TABLE {table} (attempt integer)")
        connection.commit()
        project.drain()
        assert connection.execute(f"SELECT * FROM {table}").fetchall() == [(2,)]
    assert outcomes(project.app.get(handle.id)) == ["crashed"] * 3 + ["succeeded"]


@SQL_STORES
def test_jobs_share_the_fate_of_the_callers_transaction(project):
    tasks = project.write(
        "@app.task\nasync def mail(to: str): return to\n@app.task(unique=True)\nasync def sync(): ..."
    )
    app, keyed = project.app, tasks.mail.job("a").options(key="k")
    project.worker()
    with connect(project) as connection:
        for end in connection.rollback, connection.commit:
            handles = app.enqueue_many([keyed, chain(tasks.mail.job("b")), tasks.sync.job()], connection=connection)
            assert all(handle.created for handle in handles)
            assert app.enqueue(keyed, connection=connection).id == handles[0].id
            assert app.enqueue(tasks.sync.job(), connection=connection).id == handles[2].id
            with pytest.raises(NotFound):
                app.get(handles[0].id)
            end()
    assert [handle.result(30) for handle in handles] == ["a", "b", None]
    assert len(list(app.jobs())) == 3


@pytest.mark.stores("postgres")
def test_an_async_transaction(project):
    tasks = project.write("@app.task\ndef mail(): ...")

    async def sign_up():
        connection = await asyncpg.connect(project.backend.url)
        for end in "rollback", "commit":
            transaction = connection.transaction()
            await transaction.start()
            handle = await project.app.aenqueue(tasks.mail.job(), connection=connection)
            await getattr(transaction, end)()
        await connection.close()
        return handle

    assert [asyncio.run(sign_up()).id] == [job.id for job in project.app.jobs()]


@pytest.mark.stores("redis")
def test_redis_says_that_it_has_no_transaction_to_join(project):
    tasks = project.write("@app.task\ndef mail(): ...")
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(StoreError, match="needs a SQL store"):
        project.app.enqueue(tasks.mail.job(), connection=connection)
    assert project.app.counts() == {}
