"""The store contract: writing, claiming, moving and reading jobs."""

import json
import time

import pytest
from msgspec.structs import replace

from stoker.model.errors import QueueFull
from stoker.model.ids import new_id
from stoker.model.stored import STATES, Change, Head, Job, Survey, Write, lane_of
from stoker.store.contract import Conflict
from tests.support.stores import FAR_OFF, LANE, LONG_AGO, add, ids, move, new_job, stored, take
from tests.support.waiting import wait_until

# A dispatch Redis changes only how hints travel.
pytestmark = pytest.mark.stores("sqlite", "postgres", "redis")

OTHER = lane_of("mail", "send")


def test_an_empty_store_answers_every_read(store):
    missing = new_id()
    assert store.survey() == Survey([], [], 0, {}, False)
    assert store.get([missing]) == store.get([]) == store.holders() == store.signals(5) == take(store) == []
    assert store.page([(LANE, "ready")], "", 5) == store.page([], "", 5) == store.members("m", "", 5) == []
    assert store.scan("a:") == store.due("a", 5) == store.settle([]) == store.annotate([]) == []
    assert store.held("w1") == store.counts() == store.read(["a:b"]) == store.read([]) == {}
    assert store.notes([missing], [""]) == store.notes([], [""]) == store.lines({"h": 1}) == store.lines({}) == {}
    assert store.claim("w1", "t", []) == []
    assert store.promote(5) == store.purge(5) == 0
    store.commit(Change())


def test_a_new_job_is_stamped_and_has_no_token(store):
    before = time.time()
    job = stored(store, priority=-3, payload=b'{"a":1}', spec=b'{"s":2}')
    assert before - 0.001 <= job.created <= time.time() + 0.001
    assert job.due == pytest.approx(job.created, abs=0.001)
    assert job == Job(job.id, LANE, -3, job.created, b'{"s":2}', b'{"a":1}', "ready", "", job.due)
    assert job.created - 0.001 <= store.now() < time.time() + 5


def test_times_come_back_exactly(store):
    due, started, ended = 1_799_089_341.1234567, 1_799_089_342.0000002, 1_799_089_343.9999998
    job = stored(store, state="waiting", hold="h", due=due)
    assert job.due == due
    store.settle([move(job, "dead", started=started, ended=ended)])
    [job] = store.get([job.id])
    assert (job.due, job.started, job.ended) == (due, started, ended)


def test_get_keeps_the_order_asked_for_and_can_leave_out_bodies(store):
    first, second, third = add(store, 3, spec=b"{}")
    store.settle([move(take(store)[0], "succeeded", result=b"42", past=b"[7]")])
    assert ids(store.get([third, new_id(), first, second])) == [third, first, second]
    [full] = store.get([first])
    assert (full.payload, full.result, full.spec, full.past) == (b"[1]", b"42", b"{}", b"[7]")
    assert store.get([first], bodies=False) == [replace(full, payload=b"", result=b"")]


def test_an_id_is_refused_twice_in_any_state(store):
    job, fresh = new_job(), new_job()
    store.commit(Change(jobs=[job]))
    for advance in (lambda: None, lambda: take(store), lambda: store.settle([move(store.get([job.id])[0], "dead")])):
        advance()
        with pytest.raises(Conflict):
            store.commit(Change(jobs=[fresh, replace(job, lane=OTHER)]))
    assert store.get([fresh.id]) == []
    assert store.counts() == {(LANE, "dead"): 1}


@pytest.mark.parametrize("guard", ["id", "token", "state", "gone", "expect", "signal", "cap"])
def test_a_failed_guard_writes_nothing(store, guard):
    moved, fenced = stored(store), stored(store)
    store.commit(Change(signal=b"1\n"))
    signals = store.signals(5)
    change = Change(
        jobs=[new_job(member="m1")],
        moves=[move(moved, "ready", notes=[("n", b"1")], signal=b"2\n")],
        writes=[Write("a:b", "", b"1")],
        version="v1",
        signal=b"3\n",
        handled=[signals[0][0]],
    )
    wrong = {"token": {"token": "old"}, "state": {"state": "scheduled"}, "gone": {"id": new_id()}}
    if guard in wrong:
        change.moves.append(move(replace(fenced, **wrong[guard]), "dead"))
    elif guard == "id":
        change.jobs.append(replace(new_job(), id=fenced.id))
    elif guard == "expect":
        change.writes.append(Write("a:c", "v0", b"1"))
    elif guard == "signal":
        store.commit(Change(signal=b"4\n"))
        gone = store.signals(5)[1][0]
        store.commit(Change(handled=[gone]))
        change.handled.append(gone)
    else:
        change.caps = {"default": 2}
    with pytest.raises(QueueFull if guard == "cap" else Conflict):
        store.commit(change)
    assert store.get([change.jobs[0].id, moved.id, fenced.id]) == [moved, fenced]
    assert store.read(["a:b", "a:c"]) == store.notes([moved.id], [""]) == {}
    assert store.members("m", "", 5) == []
    assert store.signals(5) == signals
    assert store.counts() == {(LANE, "ready"): 2}


def test_a_cap_counts_the_pending_jobs_of_one_queue_after_the_change(store):
    add(store, 2)
    take(store)
    add(store, lane=lane_of("default", "other"), state="scheduled", due=FAR_OFF)
    waiting = stored(store, state="waiting", hold="h")
    add(store, 3, lane=lane_of("default2", "work"))
    last = new_job()
    store.commit(Change(jobs=[last], caps={"default": 4}))
    with pytest.raises(QueueFull, match="default"):
        store.commit(Change(jobs=[new_job()], caps={"default": 4}))
    with pytest.raises(Conflict):
        store.commit(Change(jobs=[last], caps={"default": 4}))
    store.commit(Change(jobs=[new_job()], moves=[move(waiting, "cancelled")], caps={"default": 4}))
    assert store.counts()[LANE, "ready"] == 3


def test_a_claim_takes_jobs_in_order_and_marks_them(store):
    made = add(store, 3, spec=b"{}") + add(store, 2, spec=b"{}")
    before = store.get(made)
    jobs = store.claim("w1", "t1", [(Head(LANE, 0, 0.0), 4)])
    assert jobs[0].created - 0.001 <= jobs[0].started <= time.time() + 0.001
    running = {"state": "running", "worker": "w1", "token": "t1", "started": jobs[0].started}
    assert jobs == [replace(job, **running) for job in before[:4]] == store.get(made[:4])
    assert store.held("w1") == dict.fromkeys(made[:4], "t1")
    assert store.counts() == {(LANE, "running"): 4, (LANE, "ready"): 1}
    assert ids(take(store, 9)) == made[4:]
    assert take(store, 9) == []


@pytest.mark.stores("sqlite", "postgres")
def test_sql_stores_order_ready_jobs_by_due_time_before_id(store):
    late, early = add(store, 2, due=LONG_AGO + 1), add(store, 2, due=LONG_AGO)
    assert store.survey().heads == [Head(LANE, 0, LONG_AGO, early[0])]
    assert ids(take(store, 4)) == early + late


def test_claims_come_back_quota_by_quota(store):
    plain, urgent, mail = add(store, 3), add(store, 3, priority=5), add(store, 3, lane=OTHER, priority=-1)
    add(store, state="scheduled", due=FAR_OFF)
    add(store, state="waiting", hold="h")
    heads = {head.priority: head for head in store.survey().heads}
    quotas = [(heads[-1], 1), (Head("no\tsuch", 0, 0.0), 3), (heads[5], 2), (heads[0], 9)]
    assert ids(store.claim("w1", "t1", quotas)) == mail[:1] + urgent[:2] + plain
    assert ids(store.claim("w1", "t2", quotas)) == mail[1:2] + urgent[2:]


def test_a_paused_queue_is_surveyed_but_not_claimed(store):
    made, mail = add(store), add(store, lane=OTHER)
    store.commit(Change(writes=[Write("pause:default", None, b"{}")], version="v1"))
    survey = store.survey()
    assert (survey.paused, len(survey.heads)) == (["default"], 2)
    assert ids(store.claim("w1", "t1", [(head, 5) for head in survey.heads])) == mail
    store.commit(Change(writes=[Write("pause:default", None, None)]))
    assert store.survey().paused == []
    assert ids(take(store)) == made


def test_a_survey_gives_the_first_job_of_each_lane_and_priority(store):
    add(store, due=LONG_AGO)
    firsts = [stored(store, due=LONG_AGO + 1), stored(store, priority=2), stored(store, lane=OTHER, priority=-7)]
    add(store, 2)
    add(store, state="scheduled", due=FAR_OFF + 1)
    soonest = stored(store, lane=OTHER, state="scheduled", due=FAR_OFF)
    take(store)
    survey = store.survey()
    heads = {(head.lane, head.priority): head for head in survey.heads}
    assert len(survey.heads) == 3
    for job in firsts:
        assert heads[job.lane, job.priority].due == pytest.approx(job.due, abs=0.001)
        assert heads[job.lane, job.priority].id in (job.id, "")
    assert survey.next_job == FAR_OFF
    store.commit(Change(moves=[move(soonest, None), move(firsts[1], "cancelled")]))
    take(store, lane=OTHER, priority=-7)
    survey = store.survey()
    assert ([(head.lane, head.priority) for head in survey.heads], survey.next_job) == ([(LANE, 0)], FAR_OFF + 1)


def test_settle_applies_only_moves_whose_fence_holds(store):
    add(store, 5)
    good, stale, other, deleted, last = take(store, 5)
    store.settle([move(deleted, None)])
    moves = [
        move(job, "succeeded", notes=[("n", b"1")], signal=b"%d\n" % place)
        for place, job in enumerate([last, replace(stale, token="old"), replace(other, state="ready"), deleted, good])
    ]
    assert sorted(store.settle(moves, b"9\n")) == ids([stale, other, deleted])
    assert store.get([stale.id, other.id]) == [stale, other]
    assert store.notes(ids([good, stale, other, deleted]), [""]) == {good.id: {"n": b"1"}}
    assert [data for _, data in store.signals(5)] == [b"0\n4\n9\n"]
    assert len(store.settle(moves)) == 5
    assert len(store.signals(5)) == 1
    assert store.counts() == {(LANE, "running"): 2, (LANE, "succeeded"): 2}


def test_a_final_move_replaces_all_that_can_change(store):
    add(store, hold="h", spec=b"{}")
    [job] = take(store)
    fields = {"token": "t9", "due": 5.5, "past": b"[1]", "worker": "w9", "started": 6.5, "ended": 7.5, "result": b"8"}
    assert store.settle([move(job, "dead", **fields)]) == []
    [dead] = store.get([job.id])
    assert dead == replace(job, state="dead", hold="", **fields)
    assert (store.holders(), store.held("w1"), store.held("w9")) == ([], {}, {})
    store.commit(Change(moves=[move(dead, "ready", hold="g")]))
    [again] = take(store)
    assert (again.payload, again.past, again.hold, again.result, again.ended) == (b"[1]", b"", "g", b"", 0)


def test_a_job_can_go_from_any_state_to_any_other(store):
    targets = [state for state in STATES if state != "running"]
    for source in STATES:
        for target in [*targets, None]:
            job = stored(store, member="m1")
            if source == "running":
                [job] = take(store)
            else:
                store.commit(Change(moves=[move(job, source, due=LONG_AGO, hold="h")]))
                [job] = store.get([job.id])
            store.commit(Change(moves=[move(job, target, due=LONG_AGO + 1, hold="g", token="t2")]))
            assert store.counts() == ({(LANE, target): 1} if target else {})
            assert [state for state in STATES if store.page([(LANE, state)], "", 5)] == ([target] if target else [])
            assert list(store.lines({"h": 5, "g": 5})) == (["g"] if target == "waiting" else [])
            survey = store.survey()
            assert len(survey.heads) == (target == "ready")
            assert survey.next_job == (LONG_AGO + 1 if target == "scheduled" else 0)
            assert store.holders() == []
            if target:
                [job] = store.get([job.id])
                assert (job.state, job.token, job.due, job.hold) == (target, "t2", LONG_AGO + 1, "g")
                assert store.settle([move(job, None)]) == []
            assert store.get([job.id]) == store.members("m", "", 5) == []


def test_a_job_handed_back_keeps_its_place_unless_its_due_time_changes(store):
    made = add(store, 4)
    first, second, third = take(store, 3)
    store.settle([move(third, "ready"), move(first, "ready", due=store.now() + 0.001)])
    store.settle([move(second, "ready", past=b"[2]")])
    jobs = store.claim("w2", "t2", [(store.survey().heads[0], 9)])
    assert ids(jobs) == made[1:] + made[:1]
    assert jobs[0].past == b"[2]"
    assert store.settle([move(second, "succeeded")]) == [second.id]


def test_a_ready_job_that_was_moved_away_is_not_claimed(store):
    first, second, third = store.get(add(store, 3))
    store.commit(Change(moves=[move(first, "cancelled"), move(second, None)]))
    assert ids(take(store)) == [third.id]


def test_holders_are_the_workers_with_running_jobs(store):
    add(store, 2)
    add(store, lane=OTHER)
    [one], [two], [three] = take(store), take(store, worker="w2"), take(store, lane=OTHER)
    assert sorted(store.holders()) == ["w1", "w2"]
    assert store.held("w1") == {one.id: one.token, three.id: three.token}
    store.settle([move(two, "scheduled", due=FAR_OFF, worker="w2"), move(one, "succeeded", worker="w1")])
    assert (store.holders(), store.held("w1"), store.held("w2")) == (["w1"], {three.id: three.token}, {})


def test_promote_readies_due_jobs_earliest_first_and_changes_nothing_else(store):
    future = stored(store, state="scheduled", due=FAR_OFF)
    late = stored(store, state="scheduled", due=LONG_AGO + 2)
    early = stored(store)
    store.settle([move(early, "scheduled", due=LONG_AGO, past=b"[1]", hold="h")])
    [early] = store.get([early.id])
    assert store.promote(1) == 1
    assert store.get([early.id, late.id]) == [replace(early, state="ready"), late]
    assert (store.promote(9), store.promote(9)) == (1, 0)
    assert store.counts() == {(LANE, "ready"): 2, (LANE, "scheduled"): 1}
    assert store.survey().next_job == future.due
    assert [(job.id, job.hold) for job in take(store, 9)] == [(early.id, "h"), (late.id, "")]


def test_no_delay_ends_early(store):
    due = store.now() + 0.1
    add(store, state="scheduled", due=due)
    wait_until(lambda: store.promote(1), what="the job to fall due")
    assert time.time() >= due - 0.001


def test_purge_deletes_only_final_jobs_whose_time_has_passed(store):
    made = [new_job(member=f"m{place}") for place in range(7)]
    store.commit(Change(jobs=made))
    fates = [("succeeded", LONG_AGO), ("dead", LONG_AGO), ("cancelled", LONG_AGO)]
    fates += [("dead", 0.0), ("dead", FAR_OFF), ("dead", LONG_AGO), ("dead", LONG_AGO)]
    jobs = zip(take(store, 7), fates, strict=True)
    store.settle([move(job, state, purge_at=at, notes=[("n", b"1")]) for job, (state, at) in jobs])
    retried, pinned = store.get(ids(made[5:]))
    store.settle([move(retried, "ready"), move(pinned, "dead")])
    assert [store.purge(2), store.purge(2), store.purge(2)] == [2, 1, 0]
    kept = ids(made[3:])
    assert ids(store.get(ids(made))) == sorted(store.notes(ids(made), [""])) == kept
    assert [job_id for _, job_id in store.members("m", "", 9)] == kept
    assert store.counts() == {(LANE, "dead"): 3, (LANE, "ready"): 1}
    assert store.page([(LANE, state) for state in STATES], "", 9) == kept[::-1]


def test_notes_are_fenced_replaced_and_found_by_prefix(store):
    add(store, 3)
    one, two, three = take(store, 3)
    missing = new_id()
    notes = [("step:a", b"1"), ("step:b", b""), ("log:1", b'"x"'), ("progress", b"2")]
    entries = [(one.id, one.token, notes), (two.id, "old", notes), (three.id, None, notes[3:]), (missing, None, notes)]
    assert sorted(store.annotate(entries)) == [two.id, missing]
    assert store.annotate([(one.id, one.token, [("step:a", b"5")]), (two.id, "", [])]) == [two.id]
    everyone = [one.id, two.id, three.id, missing]
    assert store.notes(everyone, ["step:"]) == {one.id: {"step:a": b"5", "step:b": b""}}
    assert store.notes(everyone, ["log:", "progress"]) == {one.id: dict(notes[2:]), three.id: dict(notes[3:])}
    assert store.notes(everyone, []) == store.notes(everyone, ["%", "_", "*", "STEP"]) == {}
    store.settle([move(one, None), move(three, "dead", notes=[("progress", b"3")])])
    store.commit(Change(jobs=[replace(new_job(), id=one.id)]))
    assert store.notes(everyone, [""]) == {three.id: {"progress": b"3"}}


def test_pages_merge_groups_newest_first(store):
    made = []
    for _ in range(3):
        made += add(store) + add(store, lane=OTHER, state="scheduled", due=FAR_OFF) + add(store, priority=4)
        add(store, lane=OTHER)
    groups = [(LANE, "ready"), (OTHER, "scheduled"), (LANE, "dead")]
    made.reverse()
    assert store.page(groups, "", 4) == made[:4]
    assert store.page(groups, made[3], 4) == made[4:8]
    assert store.page(groups, made[7], 4) == made[8:]


def test_members_are_in_byte_order(store):
    names = ["f1/B", "f1/_", "f1/a", "f1/a0", "f1/~", "f10/a", "f%/a", "F1/a"]
    jobs = {name: new_job(member=name) for name in reversed(names)}
    store.commit(Change(jobs=[*jobs.values(), new_job()]))
    store.settle([move(job, "succeeded") for job in take(store, 4)])
    pairs = [(name, jobs[name].id) for name in names]
    assert store.members("f1/", "", 9) == pairs[:5]
    assert store.members("f1/", "f1/_", 2) == pairs[2:4]
    assert store.members("f1/", "a", 1) == pairs[:1]
    assert store.members("f%", "", 9) == pairs[6:7]


def test_lines_are_ordered_by_priority_then_due_time_then_id(store):
    waiting = {"state": "waiting", "hold": "h", "spec": b"{}"}
    low = add(store, priority=-2, due=LONG_AGO, **waiting)
    late = add(store, 2, due=LONG_AGO + 10, **waiting)
    early = add(store, lane=OTHER, due=LONG_AGO + 9.5, **waiting)
    urgent = add(store, priority=10, due=FAR_OFF, **waiting)
    other = add(store, state="waiting", hold="h2")
    add(store, hold="h")
    line = store.get(urgent + early + late + low, bodies=False)
    assert store.lines({"h": 9, "none": 9}) == {"h": line}
    assert store.lines({"h": 3, "h2": 1}) == {"h": line[:3], "h2": store.get(other, bodies=False)}


@pytest.mark.parametrize("text", ["очередь-队列-طابور-🔥", "a'b\"c\\d%_*?[x]{y}:;--$1 ,|", "123", "null"])
def test_any_text_stays_text(store, text):
    lane, body = lane_of(text, text), json.dumps([text, "\0\n"], ensure_ascii=False).encode()
    job = stored(store, lane=lane, payload=body, spec=body, state="waiting", hold=text)
    assert ids(store.lines({text: 1})[text]) == [job.id]
    change = Change(moves=[move(job, "ready", past=body, hold=text, notes=[(text, body)], signal=body + b"\n")])
    store.commit(change)
    with pytest.raises(QueueFull):
        store.commit(Change(jobs=[new_job(lane)], caps={text: 1}))
    store.commit(Change(writes=[Write(f"pause:{text}", "", body)], version="v1"))
    assert (store.survey().paused, take(store, lane=lane)) == ([text], [])
    assert [record.data for record in store.scan(f"pause:{text}")] == [body]
    store.commit(Change(writes=[Write(f"pause:{text}", "v1", None)]))
    [job] = store.claim(text, "t1", [(store.survey().heads[0], 1)])
    assert (job.lane, job.payload, job.spec, job.past, job.hold, job.worker) == (lane, body, body, body, text, text)
    assert (store.holders(), store.held(text)) == ([text], {job.id: "t1"})
    store.settle([move(job, "succeeded", result=body)])
    assert store.get([job.id])[0].result == body
    assert store.notes([job.id], [text]) == {job.id: {text: body}}
    assert store.signals(1)[0][1] == body + b"\n"
    assert (store.counts(), store.page([(lane, "succeeded")], "", 1)) == ({(lane, "succeeded"): 1}, [job.id])


def test_a_store_never_looks_inside_a_body(store):
    broken = b'{"cut": [1,  2.50, "\\u0000'
    add(store, payload=broken, spec=broken)
    add(store, payload=b"")
    bad, empty = take(store, 2)
    assert (bad.payload, bad.spec, empty.payload) == (broken, broken, b"")
    store.settle([move(bad, "dead", past=broken, result=broken)])
    [bad] = store.get([bad.id])
    assert (bad.past, bad.result) == (broken, broken)


def test_bodies_of_a_mebibyte(store):
    body = b'"' + "é".encode() * (2**19 - 1) + b'"'
    add(store, 3, payload=body)
    jobs = take(store, 3)
    assert [job.payload == body for job in jobs] == [True] * 3
    store.settle([move(jobs[0], "succeeded", result=body, notes=[("step:big", body)])])
    assert store.get([jobs[0].id])[0].result == store.notes([jobs[0].id], [""])[jobs[0].id]["step:big"] == body


def test_twenty_thousand_jobs_in_one_write(backend):
    store = backend.open(timeout=60)
    made = add(store, 20_000, state="waiting", hold="h")
    store.commit(Change(moves=[move(job, "ready") for job in store.get(made, bodies=False)]))
    jobs = take(store, 10_000)
    assert ids(jobs) == made[:10_000]
    assert store.settle([move(job, "succeeded", purge_at=LONG_AGO) for job in jobs]) == []
    assert store.counts() == {(LANE, "ready"): 10_000, (LANE, "succeeded"): 10_000}
    assert store.purge(20_000) == 10_000
