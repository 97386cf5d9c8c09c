"""`connection=` from SQLAlchemy, on a SQLite store. Django's is tested with the rest of Django."""

import asyncio
from contextlib import closing

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from stoker import Stoker, StoreError

OPENERS = {
    "connection": lambda engine: engine.connect(),
    "session": Session,
    "scoped": lambda engine: scoped_session(sessionmaker(engine)),
}


@pytest.fixture
def app(tmp_path):
    with closing(Stoker(f"sqlite:///{tmp_path}/app.db")) as app:
        yield app


@pytest.fixture
def engine(app):
    engine = sqlalchemy.create_engine(app.location.url)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id)")
    yield engine
    engine.dispose()


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize("writes_first", [False, True])
def test_the_callers_transaction_decides(app, engine, kind, writes_first):
    with closing(OPENERS[kind](engine)) as caller:
        for task, end in ("undone", caller.rollback), ("kept", caller.commit):
            if writes_first:
                caller.execute(sqlalchemy.text("INSERT INTO orders VALUES (1)"))
            app.enqueue(app.job(task), connection=caller)
            end()
    assert [job.task for job in app.jobs()] == ["kept"]


def test_an_awaited_enqueue_joins_too(app, engine):
    with Session(engine) as session:
        asyncio.run(app.aenqueue(app.job("kept"), connection=session))
        assert list(app.jobs()) == []
        session.commit()
    assert [job.task for job in app.jobs()] == ["kept"]


def test_what_cannot_be_joined_is_named(app, engine):
    for wrong in engine, AsyncSession(), "sqlite://":
        with pytest.raises(StoreError, match="takes a blocking SQLite connection"):
            app.enqueue(app.job("work"), connection=wrong)
    with pytest.raises(StoreError, match="can't be used: This session is not bound"):
        app.enqueue(app.job("work"), connection=Session())
