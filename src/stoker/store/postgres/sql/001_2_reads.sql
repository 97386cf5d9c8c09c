-- A queue grows from nothing to millions of rows faster than its statistics do. So each query leaves the planner one
-- way to run it: other kinds of plan are turned off, and LIMIT keeps each lateral lookup from being made a join.

CREATE FUNCTION @schema.clock() RETURNS float8 LANGUAGE sql AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

CREATE FUNCTION @schema.is_final(p_state text) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT p_state IN ('succeeded', 'dead', 'cancelled')
$$;

-- The part of a job that changes, from whichever table has it.
CREATE FUNCTION @schema.place(p_lane text, p_id text) RETURNS TABLE (
    state text, token text, due float8, past bytea, hold text, worker text, started float8, ended float8, result bytea
) LANGUAGE sql STABLE AS $$
    SELECT found.* FROM (VALUES ('running'), ('ready'), ('waiting'), ('scheduled')) AS tried (state), LATERAL (
        SELECT l.state, l.token, l.due, l.past, l.hold, l.worker, l.started, 0::float8, ''::bytea
        FROM @schema.live l WHERE (l.state, l.lane, l.id) = (tried.state, p_lane, p_id) LIMIT 1
    ) found
    UNION ALL
    SELECT found.* FROM (VALUES ('succeeded'), ('dead'), ('cancelled')) AS tried (state), LATERAL (
        SELECT d.state, d.token, d.due, d.past, d.hold, d.worker, d.started, d.ended, d.result
        FROM @schema.done d WHERE (d.state, d.lane, d.id) = (tried.state, p_lane, p_id) LIMIT 1
    ) found
    LIMIT 1
$$;

CREATE TYPE @schema.job AS (
    id text, lane text, priority int8, created float8, spec bytea, payload bytea,
    state text, token text, due float8, past bytea, hold text, worker text, started float8, ended float8, result bytea
);

CREATE FUNCTION @schema.get(p_ids text[], p_bodies bool) RETURNS SETOF @schema.job LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY
    SELECT b.id, b.lane, b.priority, b.created, b.spec, CASE WHEN p_bodies THEN b.payload ELSE '' END,
        p.state, p.token, p.due, p.past, p.hold, p.worker, p.started, p.ended,
        CASE WHEN p_bodies THEN p.result ELSE '' END
    FROM @schema.bodies b, @schema.place(b.lane, b.id) p WHERE b.id = ANY (p_ids);
END $$;

CREATE FUNCTION @schema.lines(p_holds text[], p_limits int8[]) RETURNS SETOF @schema.job
LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY
    SELECT l.id, l.lane, l.priority, b.created, b.spec, ''::bytea,
        l.state, l.token, l.due, l.past, l.hold, l.worker, l.started, 0::float8, ''::bytea
    FROM unnest(p_holds, p_limits) AS wanted (hold, most), LATERAL (
        SELECT * FROM @schema.live WHERE state = 'waiting' AND hold = wanted.hold
        ORDER BY priority DESC, due, id LIMIT wanted.most
    ) l, LATERAL (SELECT created, spec FROM @schema.bodies WHERE id = l.id LIMIT 1) b;
END $$;

-- Rows of (what, name, priority, due, id). Each list hops along an index from one group to the next.
CREATE FUNCTION @schema.survey() RETURNS TABLE (o_what text, o_name text, o_priority int8, o_due float8, o_id text)
LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE heads AS (
        (SELECT lane, priority, due, id FROM @schema.live WHERE state = 'ready' ORDER BY 1, 2, 3, 4 LIMIT 1)
        UNION ALL
        SELECT later.* FROM heads, LATERAL (
            SELECT lane, priority, due, id FROM @schema.live
            WHERE state = 'ready' AND (lane, priority) > (heads.lane, heads.priority) ORDER BY 1, 2, 3, 4 LIMIT 1
        ) later
    ), kinds (kind, due) AS (
        (SELECT split_part(name, ':', 1), due FROM @schema.records WHERE due > 0 ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT later.* FROM kinds, LATERAL (
            SELECT split_part(name, ':', 1), due FROM @schema.records
            WHERE due > 0 AND split_part(name, ':', 1) > kinds.kind ORDER BY 1, 2 LIMIT 1
        ) later
    )
    SELECT 'head', lane, priority, due, id FROM heads
    UNION ALL SELECT 'record', kind, 0, due, '' FROM kinds
    UNION ALL SELECT 'pause', substr(name, 7), 0, 0, '' FROM @schema.records WHERE name >= 'pause:' AND name < 'pause;'
    UNION ALL (SELECT 'job', '', 0, due, '' FROM @schema.live WHERE state = 'scheduled' ORDER BY due LIMIT 1)
    UNION ALL (SELECT 'signal', '', 0, 0, '' FROM @schema.signals ORDER BY id LIMIT 1);
END $$;

CREATE FUNCTION @schema.held(p_worker text) RETURNS TABLE (o_id text, o_token text)
LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY SELECT id, token FROM @schema.live WHERE state = 'running' AND worker = p_worker;
END $$;

CREATE FUNCTION @schema.holders() RETURNS SETOF text LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY SELECT DISTINCT worker FROM @schema.live WHERE state = 'running';
END $$;

CREATE FUNCTION @schema.read_notes(p_ids text[], p_prefixes text[])
RETURNS TABLE (o_id text, o_name text, o_data bytea) LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY SELECT id, name, data FROM @schema.notes WHERE id = ANY (p_ids) AND name ^@ ANY (p_prefixes);
END $$;

CREATE FUNCTION @schema.newest(p_lane text, p_state text, p_from text, p_before text, p_limit int8)
RETURNS TABLE (id text) LANGUAGE sql STABLE AS $$
    (SELECT l.id FROM @schema.live l WHERE NOT @schema.is_final(p_state)
        AND l.state = p_state AND l.lane = p_lane AND l.id >= p_from AND l.id < p_before
        ORDER BY l.id DESC LIMIT p_limit)
    UNION ALL
    (SELECT d.id FROM @schema.done d WHERE @schema.is_final(p_state)
        AND d.state = p_state AND d.lane = p_lane AND d.id >= p_from AND d.id < p_before
        ORDER BY d.id DESC LIMIT p_limit)
$$;

-- Merges the groups in rounds. Each reads more than the last, but only from groups that can still reach the page.
CREATE FUNCTION @schema.page(p_lanes text[], p_states text[], p_before text, p_limit int8) RETURNS text[]
LANGUAGE plpgsql STABLE @pinned AS $$
DECLARE
    v_page text[] := '{}';
    v_cursors text[] := array_fill(p_before, ARRAY[cardinality(p_lanes)]);
    v_floor text := '';
    v_step int8 := 1;
BEGIN
    WHILE p_lanes IS NOT NULL AND p_limit > 0 LOOP
        WITH seen AS MATERIALIZED (
            SELECT g.lane, g.state, n.id COLLATE "C"
            FROM unnest(p_lanes, p_states, v_cursors) AS g (lane, state, before),
                @schema.newest(g.lane, g.state, v_floor, g.before, v_step) n
        ), merged AS MATERIALIZED (
            SELECT ARRAY(
                SELECT id FROM (SELECT id FROM seen UNION ALL SELECT unnest(v_page)) ids
                ORDER BY id COLLATE "C" DESC LIMIT p_limit
            ) AS page
        )
        SELECT (SELECT page FROM merged), array_agg(lane), array_agg(state), array_agg(lowest)
        INTO v_page, p_lanes, p_states, v_cursors
        FROM (
            SELECT lane, state, min(id) AS lowest FROM seen GROUP BY 1, 2
            HAVING count(*) = v_step AND min(id) > (SELECT coalesce(page[p_limit], '') FROM merged)
        ) unfinished;
        v_floor := coalesce(v_page[p_limit], '');
        v_step := least(v_step * 4, p_limit);
    END LOOP;
    RETURN v_page;
END $$;

CREATE FUNCTION @schema.members(p_from text, p_after text, p_before text, p_limit int8)
RETURNS TABLE (o_member text, o_id text) LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY
    SELECT member, id FROM @schema.bodies
    WHERE member <> '' AND member >= p_from AND member > p_after AND member < p_before ORDER BY member LIMIT p_limit;
END $$;

CREATE FUNCTION @schema.counts() RETURNS TABLE (o_lane text, o_state text, o_jobs int8, o_rows int8)
LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY SELECT lane, state, sum(delta)::int8, count(*) FROM @schema.counters GROUP BY 1, 2;
END $$;

CREATE TYPE @schema.versioned AS (name text, version text, data bytea, due float8, written float8);

CREATE FUNCTION @schema.read(p_names text[]) RETURNS SETOF @schema.versioned LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY SELECT name, version, data, due, written FROM @schema.records WHERE name = ANY (p_names);
END $$;

CREATE FUNCTION @schema.scan(p_from text, p_after text, p_before text, p_limit int8, p_reverse bool)
RETURNS SETOF @schema.versioned LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    IF p_reverse THEN
        RETURN QUERY SELECT name, version, data, due, written FROM @schema.records
        WHERE name >= p_from AND name > p_after AND name < p_before ORDER BY name DESC LIMIT p_limit;
    ELSE
        RETURN QUERY SELECT name, version, data, due, written FROM @schema.records
        WHERE name >= p_from AND name > p_after AND name < p_before ORDER BY name LIMIT p_limit;
    END IF;
END $$;

CREATE FUNCTION @schema.due(p_kind text, p_limit int8) RETURNS SETOF @schema.versioned LANGUAGE plpgsql @pinned AS $$
DECLARE
    v_now float8 := @schema.clock();
BEGIN
    RETURN QUERY SELECT name, version, data, due, written FROM @schema.records
    WHERE due > 0 AND split_part(name, ':', 1) = p_kind AND due <= v_now ORDER BY due, name LIMIT p_limit;
END $$;

CREATE FUNCTION @schema.read_signals(p_limit int8) RETURNS TABLE (o_id text, o_data bytea)
LANGUAGE plpgsql STABLE @pinned AS $$
BEGIN
    RETURN QUERY SELECT s.id::text, s.data FROM @schema.signals s ORDER BY s.id LIMIT p_limit;
END $$;
