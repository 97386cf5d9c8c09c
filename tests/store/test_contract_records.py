"""The store contract: records, signals and the store's own life."""

import time

import pytest

from stoker.model.errors import StoreError
from stoker.model.stored import Change, Record, Write
from stoker.store.contract import Conflict
from tests.support.stores import FAR_OFF, LONG_AGO, add, ids, move, stored, take

pytestmark = pytest.mark.stores("sqlite", "postgres", "redis")


def write(store, *writes, version="v1"):
    store.commit(Change(writes=list(writes), version=version))


def names(records):
    return [record.name for record in records]


def test_a_record_is_stamped_and_versioned(store):
    before = time.time()
    write(store, Write("key:a", "", b'{"n":1}', FAR_OFF + 0.1234567), Write("key:b", None, b""))
    found = store.read(["key:a", "key:b", "key:c"])
    written = found["key:a"].written
    assert before - 0.001 <= written <= time.time() + 0.001
    assert found == {
        "key:a": Record("key:a", "v1", b'{"n":1}', FAR_OFF + 0.1234567, written),
        "key:b": Record("key:b", "v1", b"", 0, written),
    }


@pytest.mark.parametrize("data", [b"2", None], ids=["set", "delete"])
def test_a_write_needs_the_version_that_it_expects(store, data):
    for exists in (True, False):
        for expect in ("", "v1", "v0", None):
            name = f"key:{exists}-{expect}"
            if exists:
                write(store, Write(name, "", b"1"))
            before = store.read([name])
            if expect in (None, "v1" if exists else ""):
                write(store, Write(name, expect, data), version="v2")
                after = [(record.version, record.data) for record in store.read([name]).values()]
                assert after == ([("v2", data)] if data else [])
            else:
                with pytest.raises(Conflict):
                    write(store, Write(name, expect, data), version="v2")
                assert store.read([name]) == before


def test_a_scan_goes_either_way_in_byte_order(store):
    inside = [f"key:a{rest}" for rest in ("", " ", "%", "B", "_", "a", "é", "\uffee", "🔥", "\U0010ffffz")]
    write(store, *(Write(name, "", b"1") for name in [*reversed(inside), "key:", "key:b", "key:A", "keys:a", "ke:a"]))
    assert names(store.scan("key:a")) == inside
    assert names(store.scan("key:a", reverse=True)) == inside[::-1]
    assert names(store.scan("key:a", inside[2], 3)) == inside[3:6]
    assert names(store.scan("key:a", inside[5], 2, reverse=True)) == [inside[4], inside[3]]
    assert names(store.scan("key:a", "key:", 1)) == inside[:1]
    assert names(store.scan("key:a", "key:z", 1, reverse=True)) == inside[-1:]
    assert names(store.scan("key:a%")) == ["key:a%"]
    assert len(store.scan("key:")) == len(inside) + 3


def test_the_longest_name(store):
    name = "key:" + "".join(chr(0x20000 + place * 7919 % 40000) for place in range(596))
    write(store, Write(name, "", b"1", LONG_AGO))
    assert list(store.read([name])) == names(store.scan("key:")) == names(store.due("key", 5)) == [name]


def test_due_records_come_earliest_first_by_kind(store):
    times = {"a:late": LONG_AGO + 2, "a:x:early": LONG_AGO, "a:never": 0.0, "a:future": FAR_OFF, "ab:x": FAR_OFF}
    write(store, *(Write(name, "", b"1", due) for name, due in times.items()), Write("c:never", "", b"1"))
    assert names(store.due("a", 9)) == ["a:x:early", "a:late"]
    assert store.due("a", 1) == list(store.read(["a:x:early"]).values())
    assert store.due("ab", 9) == store.due("c", 9) == []
    assert store.survey().next_record == {"a": LONG_AGO, "ab": FAR_OFF}
    write(store, Write("a:x:early", "v1", b"1"), Write("a:late", "v1", None), Write("ab:x", None, None))
    assert store.due("a", 9) == []
    assert store.survey().next_record == {"a": FAR_OFF}


def test_thousands_of_records_in_one_write(store):
    wanted = [f"key:{place:05}" for place in range(9000)]
    write(store, *(Write(name, "", b"1", LONG_AGO) for name in wanted))
    assert sorted(store.read(wanted)) == wanted
    assert names(store.scan("key:")) == wanted[:1000]
    write(store, *(Write(name, "v1", None) for name in wanted))
    assert store.scan("key:") == []


def test_the_signals_of_a_change_are_stored_as_one(store):
    one, two = stored(store), stored(store)
    assert not store.survey().signals
    store.commit(Change(moves=[move(two, "dead", signal=b"1\n"), move(one, None, signal=b"2\n3\n")], signal=b"4\n"))
    assert [data for _, data in store.signals(9)] == [b"1\n2\n3\n4\n"]
    assert store.survey().signals


def test_signals_come_oldest_first_and_are_handled_once(store):
    lines = [b"%d\n" % place for place in range(12)]
    for line in lines:
        store.settle([], line)
    signals = store.signals(99)
    assert [data for _, data in signals] == lines
    assert store.signals(2) == signals[:2]
    store.commit(Change(handled=[signals[0][0], signals[11][0]], signal=b"12\n"))
    with pytest.raises(Conflict):
        store.commit(Change(handled=[signals[1][0], signals[11][0]]))
    assert [data for _, data in store.signals(99)] == [*lines[1:11], b"12\n"]
    store.commit(Change(handled=[signal_id for signal_id, _ in store.signals(99)]))
    assert not store.survey().signals


def test_the_id_of_a_handled_signal_is_never_used_again(store):
    store.commit(Change(signal=b"1\n"))
    [(first, _)] = store.signals(9)
    store.commit(Change(handled=[first]))
    store.commit(Change(signal=b"2\n"))
    with pytest.raises(Conflict):
        store.commit(Change(handled=[first]))


def test_namespaces_share_nothing(backend, store):
    one, two = (backend.open(namespace=backend.namespace + ending) for ending in ("-x", "_x"))
    made = add(one)
    one.commit(Change(writes=[Write("pause:mail", "", b"1")], version="v1", signal=b"1\n"))
    for other in (store, two):
        assert other.get(made) == other.signals(5) == other.scan("pause:") == take(other) == []
        assert other.counts() == {}
    assert ids(take(one)) == made


def test_migrate_can_be_repeated_and_keeps_jobs(backend, store):
    version = store.migrate()
    made = add(store)
    assert backend.open().migrate() == version >= 1
    assert ids(store.get(made)) == made


def test_a_closed_store_opens_again(store):
    store.close()
    made = add(store)
    store.close()
    store.close()
    assert ids(take(store)) == made


def test_a_store_describes_itself(backend, store):
    assert store.schema().strip()
    assert store.label.startswith(backend.url.partition(":")[0])
    findings = store.check()
    assert findings
    assert all(finding.message and finding.level in ("ok", "warning", "trouble") for finding in findings)


def test_only_a_real_connection_can_be_joined(store):
    with pytest.raises((StoreError, ValueError), match="connection="):
        store.joined(object())
    with pytest.raises(StoreError, match="connection="):
        store.mark(add(store)[0], "once:a")
