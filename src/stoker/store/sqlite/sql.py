"""Every statement on jobs, records and signals. `schema` explains the tables and the numbers of the states.

`? + 0` keeps SQLite from planning a statement afresh for each value. `|| x'ff'` makes the upper bound of a prefix.
`CROSS JOIN` and `INDEXED BY` fix the plan, whatever statistics the file's owner has gathered.
"""

from stoker.store.sqlite.session import joined, ticks

_EACH = "(SELECT value FROM json_each(?))"


def _body(table: str, name: str) -> str:
    return f"coalesce({table}.{name}, (SELECT data FROM {{notes}} WHERE id = j.id AND name = '\t{name}'), '')"


def _job(payload: str, result: str) -> tuple[str, ...]:
    fixed = ("j.id", "j.lane", "s.priority", ticks("j.created"), _body("j", "spec"), payload)
    place = ("s.state", "s.token", ticks("s.due"), _body("s", "past"), "s.hold")
    return *fixed, *place, "s.worker", ticks("s.started"), ticks("s.ended"), result


# Writing jobs. OR IGNORE and OR FAIL spare SQLite a journal for undoing the one statement.

ADD_JOBS = "INSERT OR IGNORE INTO {jobs} {rows}"
ADD_STATES = "INSERT OR FAIL INTO {states} (state, lane, id, priority, due, hold) {rows}"
PUT_STATES = "INSERT OR FAIL INTO {states} {rows}"
DROP_STATES = f"DELETE FROM {{states}} WHERE state = ? + 0 AND lane = ? AND token = ? AND id IN {_EACH}"
DROP_JOBS = f"DELETE FROM {{jobs}} WHERE id IN {_EACH}"
DROP_NOTES = f"DELETE FROM {{notes}} WHERE id IN {_EACH}"
PUT_NOTES = "INSERT OR REPLACE INTO {notes} {rows}"
MARK = "INSERT OR IGNORE INTO {notes} VALUES (?, ?, '')"

_OR_ADD = "ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs"
COUNT = f"INSERT OR FAIL INTO {{counts}} {{rows}} {_OR_ADD}"
DROP_ZEROS = "DELETE FROM {counts} WHERE jobs = 0"
PENDING = "SELECT total(jobs) FROM {counts} WHERE lane >= ? AND lane < ? AND state <= 2"

ARRIVE = """INSERT OR IGNORE INTO {arrivals} SELECT ?, ?, ?, ?, ?, ?, ?
WHERE NOT EXISTS (SELECT 1 FROM {jobs} WHERE id = ?)"""
FILE_JOBS = "INSERT OR FAIL INTO {jobs} SELECT id, lane, created, '', spec, payload FROM {arrivals}"
FILE_STATES = """INSERT OR FAIL INTO {states} (state, lane, id, priority, due, hold)
SELECT 2, lane, id, priority, created, '' FROM {arrivals}"""
FILE_COUNTS = f"INSERT OR FAIL INTO {{counts}} SELECT lane, 2, 1 FROM {{arrivals}} WHERE true {_OR_ADD}"
DROP_ARRIVALS = "DELETE FROM {arrivals}"

_CLAIMED = ("j.id", ticks("j.created"), _body("j", "spec"), _body("j", "payload"), ticks("s.due"), _body("s", "past"))
FRONT = f"""
SELECT {joined(*_CLAIMED, "s.hold")} FROM (
  SELECT id, due, past, hold FROM {{states}} INDEXED BY {{ready}}
  WHERE state = 2 AND lane = ? AND priority = ? AND NOT EXISTS (SELECT 1 FROM {{records}} WHERE name = ?)
  ORDER BY due, id LIMIT ? + 0
) s CROSS JOIN {{jobs}} j ON j.id = s.id"""
START = """INSERT OR FAIL INTO {states} (state, lane, id, priority, due, hold, past, worker, token, started)
SELECT 3, lane, id, priority, due, hold, past, ?, ?, ? FROM {states} INDEXED BY {ready}
WHERE state = 2 AND lane = ? AND priority = ? ORDER BY due, id LIMIT ? + 0"""
DROP_READY = f"DELETE FROM {{states}} WHERE state = 2 AND lane = ? AND id IN {_EACH}"

_RIPE = "FROM {states} INDEXED BY {scheduled} WHERE state = 0 AND due <= ? ORDER BY due, id LIMIT ? + 0"
RIPE = f"SELECT {joined('lane', 'priority', ticks('due'))} FROM (SELECT lane, priority, due {_RIPE})"
PROMOTE = f"UPDATE OR FAIL {{states}} SET state = 2 WHERE (state, lane, id) IN (SELECT state, lane, id {_RIPE})"

_EXPIRED = """SELECT state, lane, id FROM {states} INDEXED BY {expiring}
WHERE purge_at > 0 AND purge_at <= ? ORDER BY purge_at LIMIT ? + 0"""
EXPIRED = f"SELECT {joined('state', 'lane', 'id')} FROM ({_EXPIRED})"
DROP_EXPIRED = f"DELETE FROM {{states}} WHERE (state, lane, id) IN ({_EXPIRED})"

# Reading jobs

_BY_ID = """FROM json_each(?) e CROSS JOIN {jobs} j ON j.id = e.value
CROSS JOIN {states} s ON s.state IN (0, 1, 2, 3, 4, 5, 6) AND s.lane = j.lane AND s.id = j.id"""


def _get(payload: str, result: str, arrived_payload: str) -> str:
    """One statement looks in both places, so that no job slips from one to the other unseen."""
    filed = _job(payload, result)
    names = [f"c{number}" for number in range(len(filed))]
    created = ticks("created")
    return f"""
WITH found ({", ".join(names)}) AS (
  SELECT {", ".join(filed)} {_BY_ID}
  UNION ALL SELECT id, lane, priority, {created}, spec, {arrived_payload}, 2, '', {created}, '', '', '', 0, 0, ''
  FROM {{arrivals}} WHERE id IN {_EACH}
) SELECT {joined(*names)} FROM found"""


GET = _get(_body("j", "payload"), _body("s", "result"), "payload")
GET_BARE = _get("''", "''", "''")
FENCES = f"SELECT {joined('s.id', 's.state', 's.token')} {_BY_ID}"

LINES = f"""
SELECT {joined(*_job("''", "''"))} FROM json_each(?) e CROSS JOIN {{jobs}} j ON j.id IN (
  SELECT id FROM {{states}} INDEXED BY {{waiting}} WHERE state = 1 AND hold = e.value
  ORDER BY priority DESC, due, id LIMIT ? + 0
) CROSS JOIN {{states}} s ON s.state = 1 AND s.lane = j.lane AND s.id = j.id"""

HELD = f"SELECT {joined('id', 'token')} FROM {{states}} WHERE state = 3 AND worker = ?"
HOLDERS = f"SELECT {joined('worker')} FROM (SELECT DISTINCT worker FROM {{states}} WHERE state = 3)"
COUNTS = f"""SELECT {joined("lane", "state", "jobs")} FROM (
  SELECT lane, state, jobs FROM {{counts}} WHERE jobs != 0
  UNION ALL SELECT lane, 2, count(*) FROM {{arrivals}} GROUP BY lane
)"""

NOTES = f"""
SELECT {joined("n.id", "n.name", "n.data")} FROM json_each(?) e CROSS JOIN json_each(?) p
CROSS JOIN {{notes}} n ON n.id = e.value AND n.name >= max(p.value, ' ') AND n.name < p.value || x'ff'"""

MEMBERS = f"""
SELECT {joined("member", "id")} FROM (
  SELECT member, id FROM {{jobs}} INDEXED BY {{members}}
  WHERE member >= ? AND member < ? || x'ff' AND +member != ? AND member > '' ORDER BY member LIMIT ? + 0
)"""

# The queue of a recursive query merges the groups, at one seek for each group and one for each id.
_BELOW = "(SELECT max(id) FROM {states} WHERE state = g.state AND lane = g.lane AND id < g.id)"
PAGE = f"""
WITH RECURSIVE merged (lane, state, id) AS (
  SELECT lane, state, {_BELOW} FROM (
    SELECT json_extract(value, '$[0]') AS lane, json_extract(value, '$[1]') AS state, ? AS id FROM json_each(?)
  ) g
  UNION ALL SELECT lane, state, {_BELOW} FROM merged g WHERE id NOT NULL
  ORDER BY 3 DESC LIMIT ? + 0
)
SELECT {joined("id")} FROM (
  SELECT id FROM merged WHERE id NOT NULL UNION ALL SELECT id FROM {{arrivals}} WHERE id < ? AND lane IN {_EACH}
)"""

# Each step leaps to the next lane and priority, or the next kind, so the cost doesn't grow with the backlog.
SURVEY = f"""
WITH RECURSIVE heads (head) AS (
  SELECT json_array('', 0)
  UNION ALL SELECT (
    SELECT json_array(lane, priority, {ticks("due")}, id) FROM {{states}} INDEXED BY {{ready}}
    WHERE state = 2 AND (lane, priority) >= (json_extract(head, '$[0]'), json_extract(head, '$[1]') + 1)
    ORDER BY lane, priority, due, id LIMIT 1
  ) FROM heads WHERE head NOT NULL
), kinds (name) AS (
  SELECT ''
  UNION ALL SELECT (
    SELECT kind FROM {{records}} INDEXED BY {{timers}} WHERE due > 0 AND kind > kinds.name ORDER BY kind LIMIT 1
  ) FROM kinds WHERE name NOT NULL
)
SELECT
  CAST((SELECT json_group_array(json(head)) FROM heads WHERE head NOT NULL) AS BLOB),
  CAST((SELECT json_group_array(json_array(lane, priority, {ticks("created")}, id)) FROM {{arrivals}}) AS BLOB),
  CAST((SELECT json_group_array(substr(name, 7)) FROM {{records}} WHERE name >= 'pause:' AND name < 'pause;') AS BLOB),
  (SELECT due FROM {{states}} INDEXED BY {{scheduled}} WHERE state = 0 ORDER BY due LIMIT 1),
  CAST((
    SELECT json_group_object(name, (
      SELECT {ticks("due")} FROM {{records}} INDEXED BY {{timers}}
      WHERE due > 0 AND kind = kinds.name ORDER BY due LIMIT 1
    )) FROM kinds WHERE name > ''
  ) AS BLOB),
  EXISTS (SELECT 1 FROM {{signals}})"""

# Records

_RECORD = joined("name", "version", "data", ticks("due"), ticks("written"))
_NAMED = "FROM json_each(?) e CROSS JOIN {records} ON name = e.value"
READ = f"SELECT {_RECORD} {_NAMED}"
VERSIONS = f"SELECT {joined('name', 'version')} {_NAMED}"
SCAN = f"""SELECT {_RECORD} FROM (
  SELECT * FROM {{records}} WHERE name >= ? AND name < ? || x'ff' AND name != ? ORDER BY name LIMIT ? + 0
)"""
SCAN_BACK = f"""SELECT {_RECORD} FROM (
  SELECT * FROM {{records}} WHERE name >= ? AND name < min(coalesce(?, x'ff'), ? || x'ff')
  ORDER BY name DESC LIMIT ? + 0
)"""
DUE = f"""SELECT {_RECORD} FROM (
  SELECT * FROM {{records}} INDEXED BY {{timers}} WHERE kind = ? AND due > 0 AND due <= ? ORDER BY due LIMIT ? + 0
)"""
PUT_RECORDS = """INSERT OR FAIL INTO {records} {rows} ON CONFLICT (name) DO UPDATE
SET version = excluded.version, due = excluded.due, written = excluded.written, data = excluded.data"""
DROP_RECORDS = f"DELETE FROM {{records}} WHERE name IN {_EACH}"

# Signals

ADD_SIGNAL = "INSERT INTO {signals} (data) VALUES (?)"
SIGNALS = f"SELECT {joined('id', 'data')} FROM (SELECT id, data FROM {{signals}} ORDER BY id LIMIT ? + 0)"
DROP_SIGNALS = f"DELETE FROM {{signals}} WHERE id IN {_EACH}"
