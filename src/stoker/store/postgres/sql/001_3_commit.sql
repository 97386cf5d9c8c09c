-- Batches arrive as one array per column, sorted, so that all writers take their locks in the same order.

CREATE FUNCTION @schema.add_jobs(
    p_now float8, p_ids text[], p_lanes text[], p_priorities int8[], p_payloads bytea[], p_states text[],
    p_dues float8[], p_specs bytea[], p_holds text[], p_members text[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @schema.bodies (id, lane, priority, created, member, spec, payload)
    SELECT unnest(p_ids), unnest(p_lanes), unnest(p_priorities), p_now, unnest(p_members), unnest(p_specs),
        unnest(p_payloads);
    INSERT INTO @schema.live (id, lane, priority, state, due, hold)
    SELECT unnest(p_ids), unnest(p_lanes), unnest(p_priorities), unnest(p_states),
        unnest(array_replace(p_dues, 0::float8, p_now)), unnest(p_holds);
    INSERT INTO @schema.counters (lane, state, delta)
    SELECT lane, state, count(*) FROM (SELECT unnest(p_lanes) AS lane, unnest(p_states) AS state) j GROUP BY 1, 2;
END $$;

-- The commonest commit: one job, with at most one new record. Returns the time, or null for a conflict.
CREATE FUNCTION @schema.add_job(
    p_id text, p_lane text, p_priority int8, p_payload bytea, p_state text DEFAULT 'ready', p_due float8 DEFAULT 0,
    p_spec bytea DEFAULT '', p_hold text DEFAULT '', p_member text DEFAULT '',
    p_name text DEFAULT NULL, p_version text DEFAULT NULL, p_data bytea DEFAULT NULL, p_record_due float8 DEFAULT NULL
) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    v_now float8 := @schema.clock();
BEGIN
    IF p_name IS NOT NULL THEN
        INSERT INTO @schema.records (name, version, data, due, written)
        VALUES (p_name, p_version, p_data, p_record_due, v_now) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    INSERT INTO @schema.bodies (id, lane, priority, created, member, spec, payload)
    VALUES (p_id, p_lane, p_priority, v_now, p_member, p_spec, p_payload) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM @schema.drop_records(ARRAY[p_name]);
        RETURN NULL;
    END IF;
    INSERT INTO @schema.live (id, lane, priority, state, due, hold)
    VALUES (p_id, p_lane, p_priority, p_state, CASE p_due WHEN 0 THEN v_now ELSE p_due END, p_hold);
    INSERT INTO @schema.counters (lane, state, delta) VALUES (p_lane, p_state, 1);
    RETURN v_now;
END $$;

-- A bulk enqueue: jobs that differ only in id and payload. Returns the time, or null for a conflict.
CREATE FUNCTION @schema.add_alike(
    p_lane text, p_priority int8, p_state text, p_due float8, p_spec bytea, p_hold text, p_member text,
    p_ids text[], p_payloads bytea[]
) RETURNS float8 LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now float8 := @schema.clock();
    v_due float8 := CASE p_due WHEN 0 THEN v_now ELSE p_due END;
BEGIN
    INSERT INTO @schema.bodies (id, lane, priority, created, member, spec, payload)
    SELECT unnest(p_ids), p_lane, p_priority, v_now, p_member, p_spec, unnest(p_payloads);
    INSERT INTO @schema.live (id, lane, priority, state, due, hold)
    SELECT unnest(p_ids), p_lane, p_priority, p_state, v_due, p_hold;
    INSERT INTO @schema.counters (lane, state, delta) VALUES (p_lane, p_state, cardinality(p_ids));
    RETURN v_now;
EXCEPTION WHEN unique_violation THEN
    RETURN NULL;
END $$;

CREATE FUNCTION @schema.drop_records(p_names text[]) RETURNS void LANGUAGE plpgsql @pinned AS $$
BEGIN
    DELETE FROM @schema.records WHERE name = ANY (p_names);
END $$;

CREATE FUNCTION @schema.drop_jobs(p_ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM @schema.bodies WHERE id = ANY (p_ids);
    DELETE FROM @schema.notes WHERE id = ANY (p_ids);
END $$;

CREATE FUNCTION @schema.put_notes(p_ids text[], p_names text[], p_datas bytea[], p_refused text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @schema.notes (id, name, data)
    SELECT * FROM (SELECT unnest(p_ids) AS id, unnest(p_names), unnest(p_datas)) n
    WHERE id NOT IN (SELECT unnest(p_refused))
    ON CONFLICT (id, name) DO UPDATE SET data = excluded.data;
END $$;

-- Writes every record, even one to be deleted, as that locks its name whether it exists or not.
-- Says whether all had the versions expected. If not, the caller must roll back.
CREATE FUNCTION @schema.put_records(
    p_now float8, p_version text, p_names text[], p_expects text[], p_datas bytea[], p_dues float8[]
) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    v_found text[];
BEGIN
    WITH put AS (
        INSERT INTO @schema.records AS r (name, version, data, due, written)
        SELECT name, p_version, coalesce(data, ''), due, p_now
        FROM (SELECT unnest(p_names) AS name, unnest(p_datas) AS data, unnest(p_dues) AS due) w
        ON CONFLICT (name) DO UPDATE
        SET replaced = r.version, version = p_version, data = excluded.data, due = excluded.due, written = p_now
        RETURNING name, replaced
    )
    SELECT array_agg(replaced ORDER BY name) INTO v_found FROM put;
    IF v_found <> p_expects COLLATE "C" THEN
        PERFORM FROM unnest(v_found, p_expects) AS w (had, expect) WHERE had <> expect;
        IF FOUND THEN
            RETURN false;
        END IF;
    END IF;
    IF array_position(p_datas, NULL) IS NOT NULL THEN
        PERFORM @schema.drop_records(ARRAY(
            SELECT name FROM unnest(p_names, p_datas) w (name, data) WHERE data IS NULL
        ));
    END IF;
    RETURN true;
END $$;

-- Takes each job whose fence holds out of its place and puts it in the new one. Returns the ids of the others.
-- A null state deletes the job. Deleting by ctid, with IS TRUE hiding the fence, leaves the planner no choice of join.
CREATE FUNCTION @schema.move_jobs(
    p_ids text[], p_lanes text[], p_priorities int8[], p_old_states text[], p_old_tokens text[],
    p_states text[], p_tokens text[], p_dues float8[], p_pasts bytea[], p_holds text[],
    p_workers text[], p_starts float8[], p_ends float8[], p_results bytea[], p_purges float8[]
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    c_live CONSTANT text[] := '{running,ready,waiting,scheduled}';
    c_final CONSTANT text[] := '{succeeded,dead,cancelled}';
    v_taken text[] := '{}';
    v_refused text[] := '{}';
BEGIN
    IF p_old_states && c_live THEN
        WITH taken AS (
            DELETE FROM @schema.live l
            USING (
                SELECT unnest(p_old_states) state, unnest(p_lanes) lane, unnest(p_ids) id, unnest(p_old_tokens) token
            ) m, LATERAL (SELECT ctid FROM @schema.live WHERE (state, lane, id) = (m.state, m.lane, m.id) LIMIT 1) spot
            WHERE l.ctid = spot.ctid AND (l.state = m.state AND l.token = m.token) IS TRUE
            RETURNING l.id
        )
        SELECT ARRAY(SELECT id FROM taken) INTO v_taken;
    END IF;
    IF p_old_states && c_final THEN
        WITH taken AS (
            DELETE FROM @schema.done d
            USING (
                SELECT unnest(p_old_states) state, unnest(p_lanes) lane, unnest(p_ids) id, unnest(p_old_tokens) token
            ) m, LATERAL (SELECT ctid FROM @schema.done WHERE (state, lane, id) = (m.state, m.lane, m.id) LIMIT 1) spot
            WHERE d.ctid = spot.ctid AND (d.state = m.state AND d.token = m.token) IS TRUE
            RETURNING d.id
        )
        SELECT v_taken || ARRAY(SELECT id FROM taken) INTO v_taken;
    END IF;
    IF cardinality(v_taken) < cardinality(p_ids) THEN
        v_refused := ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(v_taken));
    END IF;

    IF p_states && c_final THEN
        INSERT INTO @schema.done (id, state, lane, token, due, past, hold, worker, started, ended, result, purge_at)
        SELECT * FROM (
            SELECT unnest(p_ids) AS id, unnest(p_states) AS state, unnest(p_lanes), unnest(p_tokens), unnest(p_dues),
                unnest(p_pasts), unnest(p_holds), unnest(p_workers), unnest(p_starts), unnest(p_ends),
                unnest(p_results), unnest(p_purges)
        ) m WHERE state = ANY (c_final) AND id NOT IN (SELECT unnest(v_refused));
    END IF;
    IF p_states && c_live THEN
        INSERT INTO @schema.live (id, state, lane, priority, token, due, past, hold)
        SELECT * FROM (
            SELECT unnest(p_ids) AS id, unnest(p_states) AS state, unnest(p_lanes), unnest(p_priorities),
                unnest(p_tokens), unnest(p_dues), unnest(p_pasts), unnest(p_holds)
        ) m WHERE state = ANY (c_live) AND id NOT IN (SELECT unnest(v_refused));
    END IF;
    IF array_position(p_states, NULL) IS NOT NULL THEN
        PERFORM @schema.drop_jobs(ARRAY(
            SELECT id FROM unnest(p_ids, p_states) m (id, state)
            WHERE state IS NULL AND id NOT IN (SELECT unnest(v_refused))
        ));
    END IF;

    INSERT INTO @schema.counters (lane, state, delta)
    SELECT lane, side.state, side.delta FROM (
        SELECT lane, was, state, count(*) AS jobs
        FROM (SELECT unnest(p_ids) id, unnest(p_lanes) lane, unnest(p_old_states) was, unnest(p_states) state) m
        WHERE id NOT IN (SELECT unnest(v_refused)) GROUP BY 1, 2, 3
    ) moved, LATERAL (VALUES (was, -jobs), (moved.state, jobs)) AS side (state, delta) WHERE side.state IS NOT NULL;
    RETURN v_refused;
END $$;

-- The first queue that is over its cap, or null. The locks last until the transaction ends.
CREATE FUNCTION @schema.over_cap(p_queues text[], p_caps int8[]) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(p_queues) LOOP
        PERFORM pg_advisory_xact_lock(hashtextextended('@schema cap ' || p_queues[i], 0));
        IF p_caps[i] < (
            SELECT sum(delta) FROM @schema.counters
            WHERE lane ^@ (p_queues[i] || E'\t') AND state IN ('scheduled', 'waiting', 'ready')
        ) THEN
            RETURN p_queues[i];
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Both commit and settle: with `p_partial`, moves whose fences fail are left out and the rest goes through.
-- The time is null if nothing was written. A failed guard never aborts the transaction around it.
CREATE FUNCTION @schema.apply(
    p_partial bool DEFAULT false,
    p_new_ids text[] DEFAULT NULL, p_new_lanes text[] DEFAULT NULL, p_new_priorities int8[] DEFAULT NULL,
    p_new_payloads bytea[] DEFAULT NULL, p_new_states text[] DEFAULT NULL, p_new_dues float8[] DEFAULT NULL,
    p_new_specs bytea[] DEFAULT NULL, p_new_holds text[] DEFAULT NULL, p_new_members text[] DEFAULT NULL,
    p_ids text[] DEFAULT NULL, p_lanes text[] DEFAULT NULL, p_priorities int8[] DEFAULT NULL,
    p_old_states text[] DEFAULT NULL, p_old_tokens text[] DEFAULT NULL, p_states text[] DEFAULT NULL,
    p_tokens text[] DEFAULT NULL, p_dues float8[] DEFAULT NULL, p_pasts bytea[] DEFAULT NULL,
    p_holds text[] DEFAULT NULL, p_workers text[] DEFAULT NULL, p_starts float8[] DEFAULT NULL,
    p_ends float8[] DEFAULT NULL, p_results bytea[] DEFAULT NULL, p_purges float8[] DEFAULT NULL,
    p_note_ids text[] DEFAULT NULL, p_note_names text[] DEFAULT NULL, p_note_datas bytea[] DEFAULT NULL,
    p_version text DEFAULT NULL, p_names text[] DEFAULT NULL, p_expects text[] DEFAULT NULL,
    p_datas bytea[] DEFAULT NULL, p_record_dues float8[] DEFAULT NULL,
    p_signal_ids text[] DEFAULT NULL, p_signals bytea[] DEFAULT NULL, p_handled int8[] DEFAULT NULL,
    p_queues text[] DEFAULT NULL, p_caps int8[] DEFAULT NULL
) RETURNS TABLE (o_now float8, o_refused text[], o_full text) LANGUAGE plpgsql @pinned AS $$
DECLARE
    v_count int8;
BEGIN
    o_now := @schema.clock();
    o_refused := '{}';
    BEGIN
        IF p_handled IS NOT NULL THEN
            DELETE FROM @schema.signals WHERE id = ANY (p_handled);
            GET DIAGNOSTICS v_count = ROW_COUNT;
            IF v_count < cardinality(p_handled) THEN
                RAISE 'a signal is gone';
            END IF;
        END IF;
        IF p_names IS NOT NULL THEN
            IF NOT @schema.put_records(o_now, p_version, p_names, p_expects, p_datas, p_record_dues) THEN
                RAISE 'a record has changed';
            END IF;
        END IF;
        IF p_ids IS NOT NULL THEN
            o_refused := @schema.move_jobs(
                p_ids, p_lanes, p_priorities, p_old_states, p_old_tokens, p_states, p_tokens, p_dues, p_pasts, p_holds,
                p_workers, p_starts, p_ends, p_results, p_purges
            );
            IF cardinality(o_refused) > 0 AND NOT p_partial THEN
                RAISE 'a job has moved';
            END IF;
        END IF;
        IF p_note_ids IS NOT NULL THEN
            PERFORM @schema.put_notes(p_note_ids, p_note_names, p_note_datas, o_refused);
        END IF;
        IF p_new_ids IS NOT NULL THEN
            PERFORM @schema.add_jobs(
                o_now, p_new_ids, p_new_lanes, p_new_priorities, p_new_payloads, p_new_states, p_new_dues, p_new_specs,
                p_new_holds, p_new_members
            );
        END IF;
        IF p_signals IS NOT NULL THEN
            INSERT INTO @schema.signals (data)
            SELECT string_agg(data, '' ORDER BY place)
            FROM unnest(p_signal_ids, p_signals) WITH ORDINALITY AS s (id, data, place)
            WHERE id NOT IN (SELECT unnest(o_refused)) HAVING count(*) > 0;
        END IF;
        IF p_queues IS NOT NULL THEN
            o_full := @schema.over_cap(p_queues, p_caps);
            IF o_full IS NOT NULL THEN
                RAISE 'a queue is full';
            END IF;
        END IF;
    EXCEPTION WHEN raise_exception OR unique_violation THEN
        o_now := NULL;
    END;
    RETURN NEXT;
END $$;
