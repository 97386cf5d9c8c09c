"""What is particular to the SQLite store: its file, locks, hints, and a caller's own transaction."""

import contextlib
import errno
import os
import resource
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stoker.model.errors import InvalidInput, QueueFull, StoreError, StoreUnavailable
from stoker.model.stored import STATES, Change, Head, Write
from stoker.store import open_store
from stoker.store.contract import Conflict
from stoker.store.sqlite.database import WAL_LIMIT
from tests.support.stores import FAR_OFF, LANE, LONG_AGO, add, fork, ids, listening, move, new_job, stored, take
from tests.support.waiting import wait_until

pytestmark = [
    pytest.mark.stores("sqlite"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning"),
]


@pytest.fixture
def connect(store):
    """Opens the application's own connections to the store's file."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(sqlite3.connect(store.path, **options)))


# The file


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite://", "names no file"),
        ("sqlite:///", "names no file"),
        ("sqlite://jobs.db", "names no file"),
        ("sqlite:///folder/", "names no file"),
        ("sqlite:///a\0b", "names no file"),
        ("sqlite://me:secret@host/jobs.db", r"me:\*\*\*@host"),
        ("sqlite:///:memory:", "in-memory"),
        ("sqlite://:memory:", "in-memory"),
        ("sqlite:///jobs.db?mode=ro", "takes no options"),
    ],
)
def test_a_bad_url_is_refused(url, cause):
    with pytest.raises(InvalidInput, match=cause):
        open_store(url)


@pytest.mark.parametrize(
    ("name", "cause"), [("missing/jobs.db", "doesn't exist"), ("folder", "is a folder"), ("text", "not a SQLite")]
)
def test_an_unusable_file_is_a_lasting_error(tmp_path, name, cause):
    (tmp_path / "folder").mkdir()
    (tmp_path / "text").write_text("shopping list\n" * 100)
    with pytest.raises(StoreError, match=cause) as caught:
        add(open_store(f"sqlite:///{tmp_path}/{name}"))
    assert not isinstance(caught.value, StoreUnavailable)
    assert (tmp_path / "text").read_text() == "shopping list\n" * 100


def test_a_relative_path_is_resolved_once_and_nothing_is_made_before_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store("sqlite:///задачи 1.db")
    assert store.schema()
    assert os.listdir() == []
    monkeypatch.chdir("/")
    add(store)
    store.close()
    assert store.path == str(tmp_path.resolve() / "задачи 1.db")
    assert os.listdir(tmp_path) == ["задачи 1.db"]


def test_a_newer_schema_is_refused(backend, store, connect):
    store.migrate()
    connection = connect(isolation_level=None)
    connection.execute(f"UPDATE stoker_{backend.namespace}_version SET version = version + 1")
    connection.execute("BEGIN")
    for use in (backend.open().survey, store.migrate, lambda: add(backend.open().joined(connection))):
        with pytest.raises(StoreError, match="newer release"):
            use()


def test_an_old_library_is_refused(store, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StoreError, match=r"SQLite 3\.31\.1"):
        store.survey()


def test_a_file_in_utf_16_is_refused(store, connect):
    connect().executescript("PRAGMA encoding = 'UTF-16'; CREATE TABLE orders (id)")
    with pytest.raises(StoreError, match="UTF-16"):
        add(store)


def test_the_printed_schema_makes_a_store_beside_the_applications_tables(store, connect):
    connection = connect()
    connection.executescript("CREATE TABLE jobs (id); INSERT INTO jobs VALUES (7); PRAGMA user_version = 9;")
    connection.executescript(store.schema())
    assert add(store) == ids(take(store))
    found = connection.execute("SELECT * FROM jobs, pragma_user_version, pragma_journal_mode").fetchall()
    assert found == [(7, 9, "wal")]


def test_all_time_comes_from_the_clock(store):
    add(store, state="scheduled", due=FAR_OFF)
    store.commit(Change(writes=[Write("a:b", "", b"1", FAR_OFF)], version="v1"))
    store.clock = lambda: FAR_OFF
    assert (store.now(), store.promote(5), len(store.due("a", 5))) == (FAR_OFF, 1, 1)
    [job] = take(store)
    store.settle([move(job, "succeeded", purge_at=FAR_OFF)])
    assert (job.started, stored(store).created, store.purge(5)) == (FAR_OFF, FAR_OFF, 1)


def test_a_damaged_payload_disturbs_no_other_job(backend, store, connect):
    made = add(store, 3)
    with connect() as connection:
        connection.execute(f"UPDATE stoker_{backend.namespace}_jobs SET payload = x'ff00ff' WHERE id = ?", made[1:2])
    assert [job.payload for job in take(store, 3)] == [b"[1]", b"\xff\0\xff", b"[1]"]


def test_no_read_grows_with_the_backlog(store):
    """Counts the steps of SQLite's virtual machine, which load can't change."""

    def steps(size):
        for state in ("ready", "waiting", "scheduled"):
            add(store, size, state=state, hold="h", due=FAR_OFF)
        jobs = [new_job() for _ in range(size)]
        for job in jobs:
            job.member = f"m{job.id}"
        writes = [Write(f"key:{job.id}", "", b"1", LONG_AGO) for job in jobs]
        store.commit(Change(jobs=jobs, writes=writes, version="v1"))
        counted, middle = [], jobs[size // 2].id
        for slot in store._database.slots[:2]:
            slot.session.connection.set_progress_handler(lambda: counted.append(1), 10)
        store.survey(), store.counts(), store.holders(), store.held("w1"), store.lines({"h": 3}), store.due("key", 3)
        store.page([(LANE, state) for state in STATES], middle, 3), store.members("m", f"m{middle}", 3)
        store.scan("key:", f"key:{middle}", 3), store.scan("key:", f"key:{middle}", 3, reverse=True)
        store.get([middle]), store.notes([middle], [""]), store.read([f"key:{middle}"])
        store.settle([move(job, "succeeded", purge_at=LONG_AGO) for job in take(store, 3)])
        store.promote(3), store.purge(3)
        return len(counted)

    assert steps(10) * 1.5 > steps(2000)


# Jobs enqueued one at a time


def test_arrivals_are_read_and_moved_like_other_jobs(store):
    made = [add(store)[0] for _ in range(6)]
    [urgent] = add(store, priority=5, spec=b"{}")
    jobs = store.get([urgent, *made])
    assert (ids(jobs), jobs[0].spec, jobs[0].payload) == ([urgent, *made], b"{}", b"[1]")

    def seen():
        heads = {head.priority: head.id for head in store.survey().heads}
        return store.get([urgent, *made]), store.counts(), heads, store.page([(LANE, "ready")], made[5], 3)

    assert seen() == (jobs, {(LANE, "ready"): 7}, {0: made[0], 5: urgent}, made[4:1:-1])
    assert store.page([(LANE, "dead"), ("other\ttask", "ready")], "", 9) == []
    before = seen()
    assert store.annotate([(urgent, None, [("a", b"1")])]) == []
    assert seen() == before
    assert store.settle([move(stored(store), "cancelled")]) == []
    assert ids(take(store, 9)) == made


def test_an_arrival_conflicts_only_with_its_own_id(store):
    filed, arrived, neighbour = new_job(), new_job(), new_job()
    neighbour.id = arrived.id[:15] + "0" * 9
    for job in (filed, arrived):
        store.commit(Change(jobs=[job]))
    for jobs in ([filed], [arrived], [arrived, new_job()]):
        with pytest.raises(Conflict):
            store.commit(Change(jobs=jobs))
    store.commit(Change(jobs=[neighbour]))
    assert store.counts() == {(LANE, "ready"): 3}


def test_arrivals_never_pile_up(backend, store, connect):
    for _ in range(300):
        add(store)
    query = f"SELECT count(*) FROM stoker_{backend.namespace}_arrivals"
    assert connect().execute(query).fetchone() == (300 - 257,)
    fork(lambda: add(store))()
    assert connect().execute(query).fetchone() == (0,)
    assert store.counts() == {(LANE, "ready"): 301}


# Locks and space


def test_a_held_lock_delays_writes_but_not_reads(backend, connect):
    store = backend.open(timeout=60)
    made = add(store)
    connection = connect()
    connection.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(add, store)
        with pytest.raises(StoreUnavailable, match="locked") as caught:
            add(backend.open(timeout=0.1))
        assert not caught.value.in_doubt
        assert ids(store.get(made)) == made
        assert not waiting.done()
        connection.rollback()
    assert ids(take(store, 9)) == made + waiting.result()


def test_a_disk_that_takes_no_more_delays_work_and_loses_none(store):
    made = add(store)

    def child():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, before[1]))
        with pytest.raises(StoreUnavailable, match="free space"):
            add(store, payload=b"1" * 2**20)
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert ids(take(store, 9)) == made

    fork(child)()
    assert store.counts() == {(LANE, "running"): 1}


def test_a_full_file_is_named_as_the_cause(store, connect):
    store.migrate()
    connection = connect()
    connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreUnavailable, match="is full"):
        add(store.joined(connection), payload=b"1" * 2**20)
    assert store.counts() == {}


@pytest.mark.parametrize("short_lived", [False, True])
def test_the_wal_stays_short(backend, store, short_lived):
    add(store)
    for _ in range(80):
        add(backend.open() if short_lived else store, payload=b"1" * 2**18)
    assert os.path.getsize(f"{store.path}-wal") < WAL_LIMIT * 2.5


def test_purged_space_is_used_again(store):
    sizes = []
    for _ in range(4):
        add(store, 1000, payload=b"1" * 1000)
        store.settle([move(job, "succeeded", result=b"2" * 1000, purge_at=LONG_AGO) for job in take(store, 1000)])
        assert store.purge(1000) == 1000
        store.close()
        sizes.append(os.path.getsize(store.path))
    assert sizes[-1] < sizes[0] * 1.2


def test_writers_killed_in_mid_write_leave_whole_changes(store, connect):
    def write_until_killed():
        while True:
            add(store, 50, payload=b"1" * 2000)

    writers = []
    try:
        for _ in range(2):
            if (pid := os.fork()) == 0:
                try:
                    write_until_killed()
                finally:
                    os._exit(1)
            writers.append(pid)
        wait_until(lambda: store.counts().get((LANE, "ready"), 0) >= 5000, 100, "several checkpoints")
    finally:
        for pid in writers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    total = store.counts()[LANE, "ready"]
    assert (total % 50, len(take(store, total + 1))) == (0, total)
    assert connect().execute("PRAGMA integrity_check").fetchall() == [("ok",)]


# Hints


def fifos(store):
    return list(Path(f"{store.path}-hints").iterdir())


def test_a_listener_removes_its_fifo_and_a_writer_removes_a_dead_ones(backend, store):
    with listening(store):
        assert len(fifos(store)) == 1
    os.mkfifo(f"{store.path}-hints/{backend.namespace}.dead")
    plain = Path(f"{store.path}-hints/{backend.namespace}.txt")
    plain.write_text("mine")
    add(store)
    assert (fifos(store), plain.read_text()) == ([plain], "mine")


def test_a_writer_outlives_a_listener_that_died(backend, store):
    path = Path(f"{store.path}-hints/{backend.namespace}.dying")
    path.parent.mkdir()
    os.mkfifo(path)

    def child():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        store.ring()
        assert os.read(reader, 99) == b"[]\n"
        os.close(reader)
        for _ in range(300):
            store.ring([Head("x" * 400, 0, 0.0)])

    fork(child)()
    assert fifos(store) == []


def test_a_stuck_listener_blocks_no_writer_and_hears_again(store):
    heard, go_on, stop = [], threading.Event(), threading.Event()

    def on_hint(heads):
        heard.append(heads)
        go_on.wait()

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(go_on.set), stack.callback(stop.set)
        pool.submit(store.listen, on_hint, stop)
        wait_until(lambda: heard, what="the listener")
        for _ in range(300):
            store.ring([Head("x" * 400, 0, 0.0)])
        go_on.set()
        wait_until(lambda: heard == [[], []], what="a new connection")
        job = stored(store)
        assert wait_until(lambda: heard[2:], what="a hint") == [[Head(LANE, 0, job.due)]]


def test_a_process_leaves_no_descriptor_open(store):
    def is_open(descriptor):
        try:
            return bool(os.fstat(descriptor))
        except OSError as error:
            return error.errno != errno.EBADF

    before = set(filter(is_open, range(1024)))
    with listening(store):
        stored(store)
    store.close()
    assert set(filter(is_open, range(1024))) <= before


# The caller's transaction


@pytest.mark.parametrize("first_use", [True, False], ids=["new", "migrated"])
@pytest.mark.parametrize("writes_first", [True, False], ids=["locked", "idle"])
@pytest.mark.parametrize("keep", [True, False], ids=["commit", "rollback"])
def test_a_job_shares_the_fate_of_the_callers_transaction(store, connect, first_use, writes_first, keep):
    connection = connect()
    connection.execute("CREATE TABLE orders (id)")
    if not first_use:
        store.migrate()
    if writes_first:
        connection.execute("INSERT INTO orders VALUES (1)")
    view = store.joined(connection)
    assert view.read(["key:a"]) == {}
    made = add(view)
    assert ids(view.get(made)) == made
    assert connection.in_transaction
    (connection.commit if keep else connection.rollback)()
    assert ids(take(store)) == (made if keep else [])
    assert connection.execute("SELECT count(*) FROM orders").fetchone() == (keep and writes_first,)


def test_a_failed_guard_leaves_the_callers_transaction_as_it_was(store, connect):
    old, connection = new_job(), connect()
    store.commit(Change(jobs=[old]))
    view = store.joined(connection)
    with pytest.raises(Conflict):
        view.commit(Change(jobs=[old]))
    assert not connection.in_transaction
    made = add(view)
    with pytest.raises(Conflict):
        view.commit(Change(jobs=[new_job(), old], writes=[Write("key:a", "", b"1")], version="v1"))
    with pytest.raises(QueueFull):
        view.commit(Change(jobs=[new_job()], caps={"default": 2}))
    connection.commit()
    assert (ids(take(store, 9)), store.scan("key:")) == ([old.id, *made], [])


def test_a_read_in_the_callers_transaction_keeps_its_later_write_from_going_stale(backend, store, connect):
    store.migrate()
    connection = connect()
    connection.execute("BEGIN")
    store.joined(connection).read(["key:a"])
    with pytest.raises(StoreUnavailable):
        add(backend.open(timeout=0.05))


@pytest.mark.parametrize("text_factory", [bytes, lambda data: data.decode()], ids=["bytes", "custom"])
def test_the_callers_factories_are_ignored_and_kept(store, connect, text_factory):
    connection = connect(detect_types=sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES)
    connection.row_factory = lambda cursor, row: {"row": row}
    connection.text_factory = text_factory
    connection.execute("BEGIN")
    view = store.joined(connection)
    job = stored(view, lane="é\tü")
    view.commit(Change(writes=[Write("key:é", "", b"1")], version="v1"))
    records = view.read(["key:é"])
    connection.commit()
    assert ([job], records) == (store.get([job.id]), store.read(["key:é"]))
    assert connection.execute("SELECT 'a'").fetchone() == {"row": (text_factory(b"a"),)}


def test_an_autocommit_connection_is_left_with_no_open_transaction(store, connect):
    connection = connect(isolation_level=None)
    view = store.joined(connection)
    made = add(view)
    assert not connection.in_transaction
    assert ids(take(store)) == made
    with pytest.raises(StoreError, match="autocommit"):
        view.mark(made[0], "once:a")


def test_a_mark_is_added_once_and_rolled_back_with_the_caller(store, connect):
    [job_id], connection = add(store), connect()
    view = store.joined(connection)
    assert view.mark(job_id, "once:a")
    connection.rollback()
    assert [view.mark(job_id, name) for name in ("once:a", "once:a", "once:b")] == [True, False, True]
    connection.commit()
    assert store.notes([job_id], ["once:"]) == {job_id: {"once:a": b"", "once:b": b""}}


@pytest.mark.parametrize("name", [":memory:", "other.db"])
def test_a_connection_to_another_database_is_refused(store, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(sqlite3.connect(name)) as connection, pytest.raises(StoreError, match="is open on"):
        store.joined(connection)


def test_a_closed_connection_is_refused(store, connect):
    connection = connect()
    view = store.joined(connection)
    connection.close()
    for use in (lambda: store.joined(connection), lambda: add(view), lambda: view.read(["key:a"])):
        with pytest.raises(StoreError, match="closed"):
            use()
