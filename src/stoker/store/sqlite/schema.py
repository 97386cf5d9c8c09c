"""The tables, as numbered migrations. `{name}` stands for that table or index in one namespace."""

from typing import Final

from stoker.model.errors import StoreError
from stoker.store.sqlite.session import Session

_FIRST = """
CREATE TABLE {version} (version INTEGER NOT NULL);

INSERT INTO {version} VALUES (0);

-- What never changes about a job. A NULL body is long, and lies among the job's notes.
CREATE TABLE {jobs} (
  id TEXT PRIMARY KEY,
  lane TEXT NOT NULL,
  created REAL NOT NULL,
  member TEXT NOT NULL,
  spec BLOB,
  payload BLOB
) WITHOUT ROWID;

CREATE UNIQUE INDEX {members} ON {jobs} (member) WHERE member > '';

-- The rest of a job, in the order in which jobs are listed.
-- States: 0 scheduled, 1 waiting, 2 ready, 3 running, 4 succeeded, 5 dead, 6 cancelled.
CREATE TABLE {states} (
  state INTEGER NOT NULL,
  lane TEXT NOT NULL,
  id TEXT NOT NULL,
  priority INTEGER NOT NULL,
  due REAL NOT NULL,
  hold TEXT NOT NULL,
  token TEXT NOT NULL DEFAULT '',
  past BLOB DEFAULT '',
  worker TEXT NOT NULL DEFAULT '',
  started REAL NOT NULL DEFAULT 0,
  ended REAL NOT NULL DEFAULT 0,
  purge_at REAL NOT NULL DEFAULT 0,
  result BLOB DEFAULT '',
  PRIMARY KEY (state, lane, id)
) WITHOUT ROWID;

CREATE INDEX {scheduled} ON {states} (due, id) WHERE state = 0;

CREATE INDEX {waiting} ON {states} (hold, priority DESC, due, id) WHERE state = 1;

CREATE INDEX {ready} ON {states} (lane, priority, due, id, hold, past) WHERE state = 2;

CREATE INDEX {expiring} ON {states} (purge_at) WHERE purge_at > 0;

-- Ready jobs that were enqueued one at a time, at one page for each commit. They are in no other table or count
-- until a later write files them all. The key is the start of the id, since appending to integer keys moves no rows.
CREATE TABLE {arrivals} (
  moment INTEGER PRIMARY KEY,
  id TEXT NOT NULL,
  lane TEXT NOT NULL,
  priority INTEGER NOT NULL,
  created REAL NOT NULL,
  spec BLOB NOT NULL,
  payload BLOB NOT NULL
);

CREATE TABLE {counts} (
  lane TEXT NOT NULL,
  state INTEGER NOT NULL,
  jobs INTEGER NOT NULL,
  PRIMARY KEY (lane, state)
) WITHOUT ROWID;

-- A name that starts with a tab holds one of the job's long bodies.
CREATE TABLE {notes} (id TEXT NOT NULL, name TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (id, name));

CREATE TABLE {records} (
  name TEXT NOT NULL UNIQUE,
  kind TEXT NOT NULL,
  version TEXT NOT NULL,
  due REAL NOT NULL,
  written REAL NOT NULL,
  data BLOB NOT NULL
);

CREATE INDEX {timers} ON {records} (kind, due) WHERE due > 0;

CREATE TABLE {signals} (id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB NOT NULL);
"""

MIGRATIONS: Final = (_FIRST,)
VERSION: Final = len(MIGRATIONS)


def statements(after: int) -> list[str]:
    """What takes a store from that version to this release's."""
    steps = [step.strip() for migration in MIGRATIONS[after:] for step in migration.split(";\n") if step.strip()]
    return [*steps, f"UPDATE {{version}} SET version = {VERSION}"]


def installed(session: Session) -> int:
    """The store's version, or 0 if it has no tables."""
    if not session.one("SELECT count(*) FROM sqlite_master WHERE name = ?", session.names["version"].strip('"'))[0]:
        return 0
    version: int = session.one("SELECT max(version) FROM {version}")[0]
    if version > VERSION:
        raise StoreError(
            f"the store was made by a newer release of Stoker (schema {version}; this one knows {VERSION}); "
            "upgrade Stoker"
        )
    return version


def migrate(session: Session) -> None:
    """The caller holds the write lock."""
    version = installed(session)
    if version == VERSION:
        return
    # Reads join values as bytes, which SQLite would re-encode.
    if session.one("SELECT length(CAST('a' AS BLOB))")[0] != 1:
        raise StoreError("the SQLite file is in UTF-16, and Stoker needs UTF-8; give the jobs a file of their own")
    for statement in statements(version):
        session.run(statement)
