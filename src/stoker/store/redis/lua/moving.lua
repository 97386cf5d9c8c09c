-- Takes jobs out of one state and puts them in another. Each call deals with jobs of one track and state.
local hinted, survey_hinted = {}, false

local function hint(track, states)
  local due = place_of(states[1])
  hinted[track] = math.min(hinted[track] or due, due)
  return due
end

local function send_hints()
  local heads = {}
  for track, due in pairs(hinted) do
    local lane, priority = split_track(track)
    heads[#heads + 1] = {lane, priority, due}
  end
  if #heads > 0 then ring(pack(heads)) end
  if survey_hinted then ring(pack({})) end
end

-- XDEL walks a node of the stream for each entry, and XTRIM walks it once for all of them.
local WORTH_TRIMMING = 8

-- Deletes the acknowledged entries that lie before every live one, and returns how many.
local function trim(stream)
  local oldest = call('XPENDING', stream, GROUP, '-', '+', '1')[1]
    or call('XRANGE', stream, '(' .. last_delivered(stream), '+', 'COUNT', '1')[1]
  return oldest and call('XTRIM', stream, 'MINID', oldest[1])
end

local function drop_entries(track, entries, were_ready)
  local stream = STREAM .. track
  if call('XLEN', stream) == #entries then
    call('DEL', stream)
    call('SREM', BUSY, track)
    if were_ready then call('ZREM', HEADS, track) end
    return
  end
  for first = 1, #entries, CHUNK do call('XACK', stream, GROUP, chunk(entries, first)) end
  local trimmed = #entries >= WORTH_TRIMMING and trim(stream) or 0
  if trimmed < #entries then spread('XDEL', stream, entries) end
  if were_ready then find_head(track) end
end

local function leave(track, state, ids, states, entries)
  unlist(state, split_track(track), ids)
  if state == 'running' or state == 'ready' then
    drop_entries(track, entries, state == 'ready')
  elseif state == 'scheduled' then
    spread('ZREM', SCHEDULED, ids)
  elseif state == 'waiting' then
    for i = 1, #ids do
      local due, hold = place_of(states[i])
      if hold ~= '' then call('ZREM', LINE .. hold, struct.pack('>d', due) .. ids[i]) end
    end
  else
    spread('ZREM', PURGE, ids)
    if call('EXISTS', RESULTS) == 1 then spread('HDEL', RESULTS, ids) end
  end
end

-- The states have empty entries, and are in order of due time if they are ready.
local function enter(track, state, ids, states, purge_times)
  local lane, priority = split_track(track)
  local fields, timed = {}, {}
  for i = 1, #ids do fields[2 * i - 1], fields[2 * i] = ids[i], states[i] end
  if state == 'ready' then
    local stream = STREAM .. track
    open_stream(track, hint(track, states))
    local rest
    for i = 1, #ids do
      if states[i] ~= states[i - 1] then rest = sub(states[i], 3) end
      fields[2 * i] = with_entry(call('XADD', stream, '*', 'id', ids[i]), rest)
    end
  elseif state == 'scheduled' then
    for i = 1, #ids do timed[2 * i - 1], timed[2 * i] = place_of(states[i]), ids[i] end
    spread('ZADD', SCHEDULED, timed)
    survey_hinted = true
  elseif state == 'waiting' then
    local score = tostring(0 - priority)
    for i = 1, #ids do
      local due, hold = place_of(states[i])
      if hold ~= '' then call('ZADD', LINE .. hold, score, struct.pack('>d', due) .. ids[i]) end
    end
  else
    local n = 0
    for i = 1, #ids do
      if purge_times[i] ~= '' then timed[n + 1], timed[n + 2], n = purge_times[i], ids[i], n + 2 end
    end
    spread('ZADD', PURGE, timed)
  end
  spread('HSET', STATES, fields)
  add_to_index(index_of(state, lane), ids)
end

-- Makes running or ready jobs ready in the places that they have.
local function put_back(track, state, ids, states, entries)
  local lane = split_track(track)
  for i = 1, #ids do
    call('XCLAIM', STREAM .. track, GROUP, RETURNED, '0', entries[i], 'JUSTID')
    call('HSET', STATES, ids[i], with_entry(entries[i], sub(states[i], 3)))
  end
  call('SADD', BUSY, track)
  unlist(state, lane, ids)
  add_to_index(index_of('ready', lane), ids)
  find_head(track)
  hint(track, states)
end

-- Deletes jobs that have left their state.
local function erase(ids)
  spread('HDEL', BODIES, ids)
  spread('HDEL', STATES, ids)
  if call('EXISTS', PAYLOADS) == 1 then spread('HDEL', PAYLOADS, ids) end
  local notes, members = {}, {}
  for i = 1, #ids do notes[i] = NOTES .. ids[i] end
  for first = 1, #ids, CHUNK do call('DEL', chunk(notes, first)) end
  if call('EXISTS', MEMBER_OF) == 0 then return end
  for _, member in ipairs(fetch(MEMBER_OF, ids)) do
    if member then members[#members + 1] = member end
  end
  spread('ZREM', MEMBERS, members)
  spread('HDEL', MEMBER_OF, ids)
end

-- The jobs in a zset of times whose time has come, earliest first, in groups of one track and state.
local function overdue(key, limit)
  local ids = call('ZRANGE', key, '-inf', (clock()), 'BYSCORE', 'LIMIT', '0', limit)
  local groups = {}
  for i, stored in ipairs(fetch(STATES, ids)) do
    local _, _, track, state = place_of(stored)
    local group = groups[state .. track] or {track = track, state = state, ids = {}, states = {}}
    groups[state .. track] = group
    group.ids[#group.ids + 1], group.states[#group.ids + 1] = ids[i], stored
  end
  return groups, #ids
end
