"""Chooses a job's next state: after an attempt, a cancel or a manual retry."""

import random
from collections.abc import Sequence

from stoker.model.details import ATTEMPT, AttemptNote, Ending, Past, pack, read_past, read_spec, to_json
from stoker.model.ids import new_token
from stoker.model.options import DAY, TaskRules
from stoker.model.signals import Died, Freed, Moved, Standing, line
from stoker.model.stored import FINAL, Job, Move, Note, State

MAX_CRASHES = 5
JITTER = 0.1
KEY_LIFE = DAY
RETURNS_KEPT = 20  # a job may snooze for ever, so its history keeps only the latest free returns


def after_attempt(job: Job, ending: Ending, rules: TaskRules) -> Move:
    """The move that ends a running job's attempt."""
    if ending.outcome == "succeeded":
        if job.past or job.spec or ending.tallies or ending.then:
            return succeed(job, job, ending, rules)
        purge_at = 0.0 if rules.keep is None else ending.end + rules.keep
        # Nearly every job ends here, so this path decodes nothing.
        return Move(
            job, "succeeded", job.token, job.due, b"", "", job.worker, ending.start, ending.end, ending.result, purge_at
        )
    if ending.outcome == "unstarted":
        if ending.delay:  # it steps aside for a lost attempt that is still running, whose token fences its steps
            return Move(job, "scheduled", read_past(job.past).lost or job.token, ending.end + ending.delay, job.past)
        return put_back(job)
    past = read_past(job.past)
    if ending.outcome == "expired":
        past.error = "expired before it could start"
        return _finish(job, "cancelled", past, ending.end, rules)
    if ending.outcome == "unknown":
        # Another worker may know the argument. Stepping aside for a while gives it the chance.
        past.returns += 1
        past.error = f"waiting for a worker that knows its arguments: {ending.error}"
        wait = min(30.0, 0.25 * 1.5 ** min(past.returns, 20)) * random.uniform(0.5, 1)
        return Move(job, "scheduled", job.token, ending.end + wait, pack(past))
    return _unsuccessful(job, ending, rules, past)


def put_back(job: Job) -> Move:
    """For a job that was claimed and never started. It keeps its place, and loses nothing."""
    return Move(job, "ready", job.token, job.due, job.past, job.hold)


def _unsuccessful(job: Job, ending: Ending, rules: TaskRules, past: Past) -> Move:
    past.began, past.lost, past.tallies = True, "", ending.tallies
    past.alone = past.alone or ending.alone
    name, wait, dead = job.token, ending.delay, False
    if ending.outcome in ("failed", "timeout"):
        past.charged, past.errors, past.error = past.charged + 1, past.errors + 1, ending.error
        dead = ending.final or past.errors > len(rules.delays)
        if not dead:
            wait = max(wait, rules.delays[past.errors - 1] * (1 + JITTER * random.random()))
    elif ending.outcome in ("crashed", "lost"):
        past.charged, past.crashes, past.error = past.charged + 1, past.crashes + 1, ending.error
        past.lost = job.token if ending.outcome == "lost" else ""
        # One lost worker says nothing about its jobs. After two, this job may be what kills them.
        past.alone = past.alone or ending.outcome == "crashed" or past.crashes > 1
        dead = past.crashes >= MAX_CRASHES
    else:
        past.returns += 1
        past.alone = past.alone or (ending.outcome == "interrupted" and past.returns > 2)
        name = f"return-{past.returns % RETURNS_KEPT}"
    notes = [attempt_note(job, ending, name)]
    if dead:
        return _finish(job, "dead", past, ending.end, rules, notes)
    # What was cut short keeps its place in the lane. What failed or snoozed goes to the back.
    due = ending.end + wait if ending.outcome in ("failed", "timeout", "snoozed") else job.due
    return Move(job, "scheduled" if wait else "ready", job.token, due, pack(past), notes=notes)


def attempt_note(job: Job, ending: Ending, name: str = "") -> Note:
    note = AttemptNote(job.worker, ending.start, ending.end, ending.outcome, ending.error, ending.traceback, job.token)
    return ATTEMPT + (name or job.token), to_json(note)


def succeed(job: Job, claimed: Job, ending: Ending, rules: TaskRules) -> Move:
    """`job` is as the store has it now. It differs from `claimed` only when a success comes in after a lost lease."""
    past = read_past(claimed.past)
    past.error, past.lost, past.tallies, past.then = "", "", ending.tallies, bool(ending.then)
    move = _finish(job, "succeeded", past, ending.end, rules)
    move.token, move.worker, move.started, move.result = claimed.token, claimed.worker, ending.start, ending.result
    if ending.then:
        move.purge_at = 0.0  # it goes with the flow that it began
        move.signal = ending.then + (move.signal or line(Moved(job.id, (), "open", "succeeded", ending.tallies)))
    return move


def has_expired(job: Job, now: float) -> bool:
    """A job that has once started is seen through, whatever interrupts it."""
    if not (job.spec and 0 < read_spec(job.spec).expires < now):
        return False
    past = read_past(job.past)
    return not (past.began or past.retried)


def may_still_succeed(job: Job, token: str) -> bool:
    """Whether the attempt with this token lost its lease, and nothing has taken its place."""
    return job.state not in ("running", "succeeded", "cancelled") and read_past(job.past).lost == token


def cancel(job: Job, now: float, rules: TaskRules, skipped: bool = False) -> Move:
    past = read_past(job.past)
    past.lost, past.skipped = "", skipped
    past.error = "an earlier stage of its flow failed or was cancelled" if skipped else "cancelled"
    notes = []
    if job.state == "running":
        past.began = True
        notes.append(attempt_note(job, Ending("cancelled", job.started, now)))
    move = _finish(job, "cancelled", past, now, rules, notes)
    move.token = new_token()
    return move


def retry(job: Job, now: float) -> Move:
    """A dead or cancelled job gets a full set of attempts, and keeps its history. A scheduled one runs now."""
    spec, old = read_spec(job.spec), read_past(job.past)
    if job.state == "scheduled":
        return Move(job, "ready", job.token, now, job.past)
    past = Past(charged=old.charged, returns=old.returns, began=old.began, alone=old.alone, retried=True)
    if not spec.flow:
        return Move(job, "ready", new_token(), now, pack(past))
    # The engine decides when its turn in the flow has come.
    signal = line(_moved(job, "open", past))
    return Move(job, "waiting", new_token(), now, pack(past), hold=f"flow:{spec.flow}", signal=signal)


def _finish(job: Job, state: State, past: Past, now: float, rules: TaskRules, notes: Sequence[Note] = ()) -> Move:
    spec = read_spec(job.spec)
    move = Move(job, state, job.token, job.due, pack(past), ended=now, notes=notes)
    if spec.flow:
        move.signal = line(_moved(job, _standing(state), past))
    elif state != "dead" and rules.keep is not None:
        move.purge_at = max(now + rules.keep, job.created + KEY_LIFE if spec.key else 0.0)
    if state == "cancelled":
        move.signal += forgo_turn(job)
    if state == "dead" and rules.on_dead:
        move.signal += line(Died(job.id, *rules.on_dead))
    return move


def forgo_turn(job: Job) -> bytes:
    """A signal for the limit that woke this job, if one did, so that it wakes another."""
    return line(Freed(job.hold, "")) if job.state != "waiting" and job.hold.startswith("limit:") else b""


def _standing(state: State) -> Standing:
    return state if state in ("succeeded", "dead", "cancelled") else "open"


def _moved(job: Job, now: Standing, past: Past) -> Moved:
    """A flow sums the tallies of its final jobs, so one that leaves a final state takes its own away."""
    spec, change = read_spec(job.spec), past.tallies
    if job.state in FINAL and (counted := read_past(job.past).tallies):
        change = dict(change or {})
        for name, amount in counted.items():
            change[name] = change.get(name, 0) - amount
    return Moved(spec.flow, spec.path, _standing(job.state), now, change)
