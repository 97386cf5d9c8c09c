-- ARRAY(...) runs its locking query exactly once, so no more rows are taken than were asked for.
CREATE FUNCTION @schema.claim(
    p_worker text, p_token text, p_lanes text[], p_priorities int8[], p_dues float8[], p_ids text[], p_limits int8[]
) RETURNS TABLE (
    o_quota int4, o_due float8, o_id text, o_created float8, o_spec bytea, o_payload bytea, o_past bytea, o_hold text,
    o_started float8
) LANGUAGE plpgsql @pinned AS $$
DECLARE
    v_now float8 := @schema.clock();
    v_count int8;
BEGIN
    FOR i IN 1 .. cardinality(p_lanes) LOOP
        RETURN QUERY
        WITH taken AS (
            UPDATE @schema.live SET state = 'running', worker = p_worker, token = p_token, started = v_now
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM @schema.live
                WHERE state = 'ready' AND lane = p_lanes[i] AND priority = p_priorities[i]
                    AND (due, id) >= (p_dues[i], p_ids[i])
                    AND NOT EXISTS (
                        SELECT FROM @schema.records WHERE name = 'pause:' || split_part(p_lanes[i], E'\t', 1)
                    )
                ORDER BY due, id LIMIT p_limits[i] FOR UPDATE SKIP LOCKED
            ))
            RETURNING id, due, past, hold
        )
        SELECT i - 1, t.due, t.id, b.created, b.spec, b.payload, t.past, t.hold, v_now
        FROM taken t, LATERAL (SELECT created, spec, payload FROM @schema.bodies WHERE id = t.id LIMIT 1) b;
        GET DIAGNOSTICS v_count = ROW_COUNT;
        IF v_count > 0 THEN
            INSERT INTO @schema.counters (lane, state, delta)
            VALUES (p_lanes[i], 'ready', -v_count), (p_lanes[i], 'running', v_count);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION @schema.promote(p_limit int8) RETURNS TABLE (o_lane text, o_priority int8, o_due float8, o_jobs int8)
LANGUAGE plpgsql @pinned AS $$
DECLARE
    v_now float8 := @schema.clock();
BEGIN
    RETURN QUERY
    WITH promoted AS (
        UPDATE @schema.live SET state = 'ready'
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @schema.live WHERE state = 'scheduled' AND due <= v_now
            ORDER BY due, id LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING lane, priority, due
    ), heads AS (
        SELECT lane, priority, min(due), count(*) AS jobs FROM promoted GROUP BY 1, 2
    ), counted AS (
        INSERT INTO @schema.counters (lane, state, delta)
        SELECT lane, 'scheduled', -jobs FROM heads UNION ALL SELECT lane, 'ready', jobs FROM heads
    )
    SELECT * FROM heads;
END $$;

CREATE FUNCTION @schema.fold() RETURNS bool LANGUAGE plpgsql @pinned AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('@schema fold', 0)) THEN
        RETURN false;
    END IF;
    WITH folded AS (
        DELETE FROM @schema.counters WHERE ctid = ANY (ARRAY(
            SELECT unnest(array_agg(ctid)) FROM @schema.counters GROUP BY lane, state HAVING count(*) > 1
        ))
        RETURNING *
    )
    INSERT INTO @schema.counters (lane, state, delta)
    SELECT lane, state, sum(delta) FROM folded GROUP BY 1, 2 HAVING sum(delta) <> 0;
    RETURN true;
END $$;

CREATE FUNCTION @schema.purge(p_limit int8) RETURNS int4 LANGUAGE plpgsql @pinned AS $$
DECLARE
    v_now float8 := @schema.clock();
    v_ids text[];
BEGIN
    WITH purged AS (
        DELETE FROM @schema.done WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @schema.done WHERE purge_at > 0 AND purge_at <= v_now
            ORDER BY purge_at LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING id, lane, state
    ), counted AS (
        INSERT INTO @schema.counters (lane, state, delta) SELECT lane, state, -count(*) FROM purged GROUP BY 1, 2
    )
    SELECT ARRAY(SELECT id FROM purged) INTO v_ids;
    PERFORM @schema.drop_jobs(v_ids);
    PERFORM @schema.fold();
    RETURN cardinality(v_ids);
END $$;

-- Says whether the job has this token, or with null whether it exists, and keeps that true until the transaction ends.
CREATE FUNCTION @schema.pin(p_id text, p_token text) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    v_lane text;
    v_state text;
BEGIN
    IF p_token IS NULL THEN
        PERFORM FROM @schema.bodies WHERE id = p_id FOR KEY SHARE;
        RETURN FOUND;
    END IF;
    LOOP  -- again if the job moves between the look and the lock
        SELECT b.lane, p.state INTO v_lane, v_state
        FROM @schema.bodies b, @schema.place(b.lane, b.id) p WHERE b.id = p_id AND p.token = p_token;
        IF NOT FOUND THEN
            RETURN false;
        ELSIF @schema.is_final(v_state) THEN
            PERFORM FROM @schema.done WHERE (state, lane, id, token) = (v_state, v_lane, p_id, p_token) FOR SHARE;
        ELSE
            PERFORM FROM @schema.live WHERE (state, lane, id, token) = (v_state, v_lane, p_id, p_token) FOR SHARE;
        END IF;
        IF FOUND THEN
            RETURN true;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION @schema.annotate(
    p_ids text[], p_tokens text[], p_note_ids text[], p_note_names text[], p_note_datas bytea[]
) RETURNS text[] LANGUAGE plpgsql @pinned AS $$
DECLARE
    v_refused text[] := ARRAY(SELECT id FROM unnest(p_ids, p_tokens) e (id, token) WHERE NOT @schema.pin(id, token));
BEGIN
    PERFORM @schema.put_notes(p_note_ids, p_note_names, p_note_datas, v_refused);
    RETURN v_refused;
END $$;

CREATE FUNCTION @schema.mark(p_id text, p_name text) RETURNS bool LANGUAGE plpgsql @pinned AS $$
BEGIN
    INSERT INTO @schema.notes (id, name, data) SELECT p_id, p_name, '' WHERE @schema.pin(p_id, NULL)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

CREATE FUNCTION @schema.ring(p_channel text, p_hint text) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(p_channel, p_hint);
    RETURN true;
END $$;
