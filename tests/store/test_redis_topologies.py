"""The Redis store over TLS, behind Sentinel and in a Cluster, with real failovers."""

import subprocess
from contextlib import ExitStack, suppress

import pytest

from stoker.model.errors import StoreError, StoreUnavailable
from stoker.store import open_store
from tests.support.programs import free_port
from tests.support.redis import RedisServer
from tests.support.stores import LANE, add, ids, listening, move, take
from tests.support.waiting import wait_until

QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(RedisServer(*args, **options))


def eventually(call):
    def attempt():
        with suppress(StoreUnavailable):
            return call()

    return wait_until(attempt, timeout=60)


def wait_for_copy(primary, replica):
    goal = primary.client().info()["master_repl_offset"]

    def caught_up():
        info = replica.client().info()
        return info.get("master_link_status") == "up" and info["slave_repl_offset"] >= goal

    wait_until(caught_up, what="the replica")


def test_tls(start, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    files = ("--tls-key-file", key, "--tls-cert-file", certificate, "--tls-ca-cert-file", certificate)
    server = start("--tls-port", port, *files)
    options = f"ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}"

    store = open_store(f"rediss://127.0.0.1:{port}?{options}")
    payload = b"1" * 1_000_000
    with listening(store) as hints:
        add(store, payload=payload)
        wait_until(lambda: store.ring() or not hints.empty())
    server.stop()
    server.start()
    assert take(store)[0].payload == payload

    for url in (f"rediss://127.0.0.1:{port}", f"rediss://localhost:{port}?{options}"):
        with pytest.raises(StoreError, match="not trusted"):
            add(open_store(url))
    with pytest.raises(StoreError, match="does not exist"):
        add(open_store(f"rediss://127.0.0.1:{port}?ssl_ca_certs={tmp_path}/none.pem"))
    assert add(open_store(f"rediss://localhost:{port}?{options}&ssl_check_hostname=false"))

    locked = tmp_path / "locked.pem"
    subprocess.run(["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:right", "-out", locked], check=True)
    url = f"rediss://127.0.0.1:{port}?{options.replace(str(key), str(locked))}"
    assert add(open_store(f"{url}&ssl_password=right"))
    with pytest.raises(StoreError, match="ssl_password") as caught:
        add(open_store(url))
    assert not isinstance(caught.value, StoreUnavailable)


def watched(start):
    """A primary, its replica, and a Sentinel that knows both."""
    primary = start(*QUICK_SYNC)
    replica = start("--replicaof", "127.0.0.1", primary.port)
    wait_for_copy(primary, replica)
    config = f"sentinel monitor main 127.0.0.1 {primary.port} 1\nsentinel failover-timeout main 5000\n"
    sentinel = start("--sentinel", config=config)

    def knows_replica():
        replicas = sentinel.client().sentinel_slaves("main")
        return replicas and replicas[0]["master-link-status"] == "ok"

    wait_until(knows_replica, what="the Sentinel")
    return primary, replica, sentinel


def test_sentinel_fails_over_from_a_dead_primary(start):
    primary, replica, sentinel = watched(start)
    store = open_store(f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/main/1")
    added = add(store, 2)
    (running,) = take(store)
    wait_for_copy(primary, replica)

    with listening(store) as hints:
        primary.stop()
        sentinel.client().sentinel_set("main", "down-after-milliseconds", 1000)
        assert eventually(lambda: store.held("w1")) == {running.id: running.token}
        assert hints.get(timeout=30) == []
    assert store.settle([move(running, "succeeded")]) == []
    assert ids(take(store)) == added[1:]

    with pytest.raises(StoreError, match="no Sentinel knows"):
        add(open_store(f"redis+sentinel://127.0.0.1:{sentinel.port}/other"))
    with pytest.raises(StoreError, match=r"redis\+sentinel://"):
        add(open_store(sentinel.url))


def test_sentinel_fails_over_from_a_live_primary(start):
    _, replica, sentinel = watched(start)
    store = open_store(f"redis+sentinel://127.0.0.1:{sentinel.port}/main")
    add(store)
    sentinel.client().sentinel_failover("main")
    direct = open_store(replica.url)
    eventually(lambda: add(direct))
    eventually(lambda: direct.get(add(store)))
    sentinel.stop()
    assert direct.get(add(store))


def test_a_replica_takes_no_writes(start):
    server = start()
    store = open_store(server.url)
    add(store)
    server.client().replicaof("127.0.0.1", free_port())
    with pytest.raises(StoreUnavailable, match="READONLY") as caught:
        add(store)
    assert not caught.value.in_doubt
    server.client().replicaof("no", "one")
    add(store)
    assert store.counts() == {(LANE, "ready"): 2}


def test_cluster_follows_a_moving_slot_and_a_failover(start):
    def command(node, *words):
        with node.client(protocol=2, decode_responses=True) as client:
            return client.execute_command("CLUSTER", *words)

    buses = [free_port() for _ in range(3)]
    nodes = old, new, spare = [start("--cluster-enabled", "yes", "--cluster-port", bus, *QUICK_SYNC) for bus in buses]
    old_id, new_id = command(old, "MYID"), command(new, "MYID")
    for epoch, node in enumerate(nodes, 1):
        command(node, "SET-CONFIG-EPOCH", epoch)
    command(old, "ADDSLOTSRANGE", 1, 16383)
    command(new, "ADDSLOTS", 0)
    for node, other in ((old, 1), (old, 2), (new, 2)):
        command(node, "MEET", "127.0.0.1", nodes[other].port, buses[other])
    wait_until(lambda: all("cluster_state:ok" in command(node, "INFO") for node in nodes))
    command(spare, "REPLICATE", new_id)

    store = open_store(f"redis+cluster://127.0.0.1:{new.port}")
    added = add(store, 3, lane="{braces}\ttask")
    with pytest.raises(StoreError, match=r"redis\+cluster://"):
        add(open_store(new.url))

    slot = command(old, "KEYSLOT", "default")
    command(new, "SETSLOT", slot, "IMPORTING", old_id)
    command(old, "SETSLOT", slot, "MIGRATING", new_id)
    for key in command(old, "GETKEYSINSLOT", slot, 100):
        old.client().migrate("127.0.0.1", new.port, key, 0, 30_000)
    with pytest.raises(StoreUnavailable, match="ASK"):
        add(open_store(f"redis+cluster://127.0.0.1:{old.port}", timeout=1))
    for node in (new, old):
        command(node, "SETSLOT", slot, "NODE", new_id)
    assert ids(take(store, lane="{braces}\ttask")) == added[:1]

    wait_for_copy(new, spare)
    wait_until(lambda: any(each[0] == slot and each[2][2] == new_id for each in command(spare, "SLOTS")))
    new.stop()
    command(spare, "FAILOVER", "TAKEOVER")
    assert ids(eventually(lambda: take(store, 5, lane="{braces}\ttask"))) == added[1:]
