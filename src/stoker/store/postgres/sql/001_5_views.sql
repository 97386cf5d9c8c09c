-- jsonb refuses NUL and half a surrogate pair, so those read as U+FFFD. Escaped backslashes are set aside first.
CREATE FUNCTION @schema.readable(p_json bytea) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT regexp_replace(
        replace(convert_from(nullif(p_json, ''), 'UTF8'), E'\\\\', E'\\u005c'),
        E'\\\\u0000|\\\\ud[89ab]..(?!\\\\ud[c-f])|(?<!\\\\ud[89ab]..)\\\\ud[c-f]..', E'\\\\ufffd', 'gi'
    )::jsonb
$$;

-- Null for 0, which stands for "none", and infinite past the last time that timestamptz can hold.
CREATE FUNCTION @schema.moment(p_seconds float8) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_seconds > 9e12 THEN 'infinity' WHEN p_seconds > 0 THEN to_timestamp(p_seconds) END
$$;

-- Hides a webhook's header values and the password in its URL, as model/secrets.py does.
CREATE FUNCTION @schema.visible_args(p_task text, p_args jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN p_task <> 'stoker.webhook' THEN p_args WHEN jsonb_typeof(p_args) <> 'object' THEN '"***"' ELSE (
        SELECT coalesce(jsonb_object_agg(key, CASE
            WHEN key = 'url' AND jsonb_typeof(value) = 'string'
                THEN to_jsonb(regexp_replace(value #>> '{}', '^([^/]*//)([^/?#:]*:)?[^/?#]*@', E'\\1\\2***@'))
            WHEN key <> 'headers' OR jsonb_typeof(value) = 'null' THEN value
            WHEN jsonb_typeof(value) <> 'object' THEN '"***"'
            ELSE (SELECT coalesce(jsonb_object_agg(name, '***'::text), '{}') FROM jsonb_object_keys(value) AS name)
        END), '{}') FROM jsonb_each(p_args)
    ) END
$$;

CREATE VIEW @schema.jobs AS
SELECT b.id, split_part(b.lane, E'\t', 1) AS queue, split_part(b.lane, E'\t', 2) AS task, p.state, b.priority,
    @schema.visible_args(split_part(b.lane, E'\t', 2), @schema.readable(b.payload)) AS args,
    @schema.readable(p.result) AS result, nullif(p.worker, '') AS worker,
    @schema.moment(b.created) AS created_at, @schema.moment(p.due) AS due_at,
    @schema.moment(p.started) AS started_at, @schema.moment(p.ended) AS ended_at
FROM @schema.bodies b JOIN (
    SELECT state, lane, id, due, worker, started, 0::float8 AS ended, ''::bytea AS result FROM @schema.live
    UNION ALL
    SELECT state, lane, id, due, worker, started, ended, result FROM @schema.done
) p ON (p.lane, p.id) = (b.lane, b.id)
-- Always true. It lets a search by id use the keys, which start with the state.
WHERE p.state IN ('scheduled', 'waiting', 'ready', 'running', 'succeeded', 'dead', 'cancelled');

COMMENT ON VIEW @schema.jobs IS 'One row for each job that is still kept. Read-only.';

CREATE VIEW @schema.attempts AS
SELECT b.id AS job_id, split_part(b.lane, E'\t', 1) AS queue, split_part(b.lane, E'\t', 2) AS task,
    row_number() OVER (PARTITION BY b.id ORDER BY a.started, a.ended) AS attempt, a.worker,
    @schema.moment(a.started) AS started_at, @schema.moment(a.ended) AS ended_at, a.outcome, a.error, a.traceback
FROM @schema.bodies b, LATERAL (
    SELECT note ->> 'worker' AS worker, (note ->> 'start')::float8 AS started, (note ->> 'end')::float8 AS ended,
        note ->> 'outcome' AS outcome, note ->> 'error' AS error, note ->> 'traceback' AS traceback
    FROM @schema.notes n, @schema.readable(n.data) AS note
    WHERE n.id = b.id AND n.name >= 'attempt:' AND n.name < 'attempt;'
    UNION ALL
    SELECT d.worker, d.started, d.ended, 'succeeded', NULL, NULL
    FROM @schema.done d WHERE (d.state, d.lane, d.id) = ('succeeded', b.lane, b.id) AND d.started > 0
) a;

COMMENT ON VIEW @schema.attempts IS 'One row for each finished attempt at a job that is still kept. Read-only.';
