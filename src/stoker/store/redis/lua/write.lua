-- Commits or settles. ARGV[1] is the plan that plan.py makes; each `at` in it counts the ARGV before a run of blobs.
-- Redis undoes nothing, so every check comes before the first write.
local plan = cmsgpack.unpack(ARGV[1])
local NONE = {}
local refused, is_refused = {}, {}

-- Narrows a group of moves to those whose fences hold.
local function check_fences(group)
  local asked, tokens, times, source, at = group.ids, group.tokens, group.purge_times, group.source, group.at
  local stored = fetch(STATES, asked)
  local entries, states, n = {}, {}, 0
  for i = 1, #asked do
    local _, entry, state, token
    if stored[i] then _, entry, state, token = unpack_limit(stored[i], 3, 1) end
    if state == source and token == tokens[i] then
      n = n + 1
      entries[n], states[n] = entry, ARGV[at + i]
      if n < i then asked[n], stored[n], times[n] = asked[i], stored[i], times[i] end
    else
      refused[#refused + 1], is_refused[asked[i]] = asked[i], true
    end
  end
  for i = #asked, n + 1, -1 do asked[i] = nil end
  group.stored, group.entries, group.states = stored, entries, states
end

local function conflicts()
  for _, group in ipairs(plan.jobs or NONE) do
    for _, stored in ipairs(fetch(STATES, group.ids)) do
      if stored then return true end
    end
  end
  for _, group in ipairs(plan.writes or NONE) do
    group.stored = fetch(RECORDS, group.names)
    for i, stored in ipairs(group.stored) do
      local expect = group.expects[i]
      if expect == '' and stored then return true end
      if expect and expect ~= '' and not (stored and select(2, unpack_limit(stored, 1, 1)) == expect) then
        return true
      end
    end
  end
  for _, id in ipairs(plan.handled or NONE) do
    if call('HEXISTS', SIGNALS, id) == 0 then return true end
  end
end

local function full_queue()
  for queue, room in pairs(plan.room or NONE) do
    for _, lane in ipairs(call('ZRANGE', LANES, '[' .. queue .. '\t', '(' .. queue .. '\n', 'BYLEX')) do
      for _, state in ipairs({'scheduled', 'waiting', 'ready'}) do
        room = room - count_of(state, lane)
      end
    end
    if room < 0 then return queue end
  end
end

local function move(group)
  if group.in_place then
    return put_back(group.track, group.source, group.ids, group.states, group.entries)
  end
  leave(group.track, group.source, group.ids, group.stored, group.entries)
  if group.target then
    enter(group.track, group.target, group.ids, group.states, group.purge_times)
  else
    erase(group.ids)
  end
end

local function insert(group, now, packed_now)
  local ids, dues, holds, at = group.ids, group.dues, group.holds, group.at
  local bodies, states = {}, {}
  for i = 1, #ids do
    bodies[2 * i - 1], bodies[2 * i] = ids[i], stamp_body(packed_now, ARGV[at + i])
    if dues[i] == dues[i - 1] and holds[i] == holds[i - 1] then
      states[i] = states[i - 1]
    else
      states[i] = with_entry('', new_state_rest(group.state, group.track, dues[i] == 0 and now or dues[i], holds[i]))
    end
  end
  spread('HSET', BODIES, bodies)
  call('ZADD', LANES, '0', (split_track(group.track)))
  enter(group.track, group.state, ids, states)
end

local function write_records(group, packed_now)
  local stamp, due_key = '\147' .. pack(plan.version) .. packed_now, DUE .. group.kind
  local fields, added, deleted, timed, untimed = {}, {}, {}, {}, {}
  for i, name in ipairs(group.names) do
    local content, due, existed = ARGV[group.at + i], group.dues[i], group.stored[i]
    if content == '' then
      deleted[#deleted + 1], due = name, ''
    else
      local n = #fields
      fields[n + 1], fields[n + 2] = name, stamp .. content
      if not existed then added[#added + 1] = name end
    end
    if due ~= '' then
      local n = #timed
      timed[n + 1], timed[n + 2] = due, name
    elseif existed then
      untimed[#untimed + 1] = name
    end
  end
  spread('HSET', RECORDS, fields)
  add_to_index(NAMES, added)
  spread('HDEL', RECORDS, deleted)
  spread('ZREM', NAMES, deleted)
  spread('ZADD', due_key, timed)
  spread('ZREM', due_key, untimed)
  if #timed + #untimed > 0 then call(call('EXISTS', due_key) == 1 and 'SADD' or 'SREM', KINDS, group.kind) end
end

local function store_signal(now)
  local parts = {}
  for i, id in ipairs(plan.signals.ids) do
    if not is_refused[id] then parts[#parts + 1] = ARGV[plan.signals.at + i] end
  end
  if #parts == 0 then return end
  -- Ids follow the clock, so that a failover or a flush brings no old id back.
  local id = string.format('%017.0f', math.max(now * 1e6, (call('HGET', VERSION, 'signal') or 0) + 1))
  call('HSET', VERSION, 'signal', id)
  call('HSET', SIGNALS, id, table.concat(parts))
  call('ZADD', SIGNAL_IDS, '0', id)
  survey_hinted = true
end

local function store_large(key, large)
  for i, id in ipairs(large and large.ids or NONE) do
    if not is_refused[id] then call('HSET', key, id, ARGV[large.at + i]) end
  end
end

for _, group in ipairs(plan.moves or NONE) do check_fences(group) end
if plan.atomic then
  if #refused > 0 or conflicts() then return {'conflict'} end
  local queue = full_queue()
  if queue then return {'full', queue} end
end

local now, packed_now = clock()
for _, group in ipairs(plan.moves or NONE) do
  if #group.ids > 0 then move(group) end
end
for _, group in ipairs(plan.jobs or NONE) do insert(group, now, packed_now) end
store_large(PAYLOADS, plan.payloads)
store_large(RESULTS, plan.results)
if plan.members then
  local fields = {}
  for i, member in ipairs(plan.members) do fields[2 * i - 1], fields[2 * i] = string.match(member, '\n(.*)'), member end
  spread('HSET', MEMBER_OF, fields)
  add_to_index(MEMBERS, plan.members)
end
for i, id in ipairs(plan.notes and plan.notes.ids or NONE) do
  if not is_refused[id] then call('HSET', NOTES .. id, plan.notes.names[i], ARGV[plan.notes.at + i]) end
end
for _, group in ipairs(plan.writes or NONE) do write_records(group, packed_now) end
if plan.handled then
  spread('HDEL', SIGNALS, plan.handled)
  spread('ZREM', SIGNAL_IDS, plan.handled)
end
if plan.signals then store_signal(now) end
send_hints()
return {'done', refused}
