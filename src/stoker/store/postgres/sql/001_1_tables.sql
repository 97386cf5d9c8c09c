-- Times are Unix seconds. Text that is searched sorts by bytes.

-- What never changes about a job.
CREATE TABLE @schema.bodies (
    priority int8 NOT NULL,
    created float8 NOT NULL,
    id text COLLATE "C" PRIMARY KEY,
    lane text COLLATE "C" NOT NULL,
    member text COLLATE "C" NOT NULL,
    spec bytea NOT NULL,
    payload bytea NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX bodies_member ON @schema.bodies (member) WHERE member <> '';
-- Compressing a large payload takes longer than writing it.
ALTER TABLE @schema.bodies ALTER payload SET STORAGE EXTERNAL;

-- Each job has one row in `live` or in `done`. Their keys double as the indexes for listing.
CREATE TABLE @schema.live (
    priority int8 NOT NULL,
    due float8 NOT NULL,
    started float8 NOT NULL DEFAULT 0,
    state text COLLATE "C",
    lane text COLLATE "C",
    id text COLLATE "C",
    token text COLLATE "C" NOT NULL DEFAULT '',
    hold text COLLATE "C" NOT NULL DEFAULT '',
    worker text COLLATE "C" NOT NULL DEFAULT '',
    past bytea NOT NULL DEFAULT '',
    PRIMARY KEY (state, lane, id)
) WITH (@churn, vacuum_truncate = off);
CREATE INDEX live_ready ON @schema.live (lane, priority, due, id) WHERE state = 'ready';
CREATE INDEX live_scheduled ON @schema.live (due, id) WHERE state = 'scheduled';
CREATE INDEX live_waiting ON @schema.live (hold, priority DESC, due, id) WHERE state = 'waiting';

CREATE TABLE @schema.done (
    due float8 NOT NULL,
    started float8 NOT NULL,
    ended float8 NOT NULL,
    purge_at float8 NOT NULL,
    state text COLLATE "C",
    lane text COLLATE "C",
    id text COLLATE "C",
    token text COLLATE "C" NOT NULL,
    hold text COLLATE "C" NOT NULL,
    worker text COLLATE "C" NOT NULL,
    past bytea NOT NULL,
    result bytea NOT NULL,
    PRIMARY KEY (state, lane, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX done_purge ON @schema.done (purge_at) WHERE purge_at > 0;

CREATE TABLE @schema.notes (
    id text COLLATE "C",
    name text COLLATE "C",
    data bytea NOT NULL,
    PRIMARY KEY (id, name)
);

CREATE TABLE @schema.records (
    due float8 NOT NULL,
    written float8 NOT NULL,
    name text COLLATE "C" PRIMARY KEY,
    version text COLLATE "C" NOT NULL,
    replaced text COLLATE "C" NOT NULL DEFAULT '',  -- the version before, which lets an upsert return it
    data bytea NOT NULL
) WITH (@churn, vacuum_truncate = off, fillfactor = 80);
CREATE INDEX records_due ON @schema.records (split_part(name, ':', 1), due, name) WHERE due > 0;

CREATE TABLE @schema.signals (
    id int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    data bytea NOT NULL
) WITH (@churn, vacuum_truncate = off);

-- Writers append changes, so they never wait for one another, and `fold` sums them up.
CREATE TABLE @schema.counters (
    delta int8 NOT NULL,
    lane text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL
) WITH (@churn);
