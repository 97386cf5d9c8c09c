-- Keeps a track's stream and its head.

-- Call before appending. Returns whether the track had no ready job.
local function open_stream(track, due)
  if call('ZADD', HEADS, 'NX', due, track) == 0 then return false end
  if call('EXISTS', STREAM .. track) == 0 then
    call('XGROUP', 'CREATE', STREAM .. track, GROUP, '0', 'MKSTREAM')
  end
  return true
end

local function last_delivered(stream)
  for _, group in ipairs(call('XINFO', 'GROUPS', stream)) do
    if field(group, 'name') == GROUP then return field(group, 'last-delivered-id') end
  end
end

-- The id of the first job from this bound on, or nil.
local function job_from(stream, bound)
  local first = call('XRANGE', stream, bound, '+', 'COUNT', '1')[1]
  return first and first[2][2]
end

-- Jobs that were handed back come first, then those that were never delivered.
local function first_ready(stream)
  local returned = call('XPENDING', stream, GROUP, '-', '+', '1', RETURNED)[1]
  return job_from(stream, returned and returned[1] or '(' .. last_delivered(stream))
end

local function find_head(track)
  local id = first_ready(STREAM .. track)
  if id then call('ZADD', HEADS, (place_of(call('HGET', STATES, id))), track) else call('ZREM', HEADS, track) end
end

-- Every index is lexical, so each score is zero.
local function add_to_index(key, ids)
  local scored = {}
  for i = 1, #ids do scored[2 * i - 1], scored[2 * i] = '0', ids[i] end
  spread('ZADD', key, scored)
end
