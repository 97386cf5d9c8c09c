-- Keeps a track's stream and its head.

-- Call before appending. Returns whether the track had no ready job.
local function open_stream(track, packed_due)
  if call('HSETNX', HEADS, track, packed_due) == 0 then return false end
  if call('EXISTS', STREAM .. track) == 0 then
    call('XGROUP', 'CREATE', STREAM .. track, GROUP, '0', 'MKSTREAM')
  end
  return true
end

-- Jobs that were handed back come first, then those that were never delivered.
local function find_head(track)
  local stream = STREAM .. track
  local returned = call('XPENDING', stream, GROUP, '-', '+', '1', RETURNED)[1]
  local from = returned and returned[1] or '(' .. call('XINFO', 'GROUPS', stream)[1][8]
  local first = call('XRANGE', stream, from, '+', 'COUNT', '1')[1]
  if first then
    call('HSET', HEADS, track, pack((place_of(call('HGET', STATES, first[2][2])))))
  else
    call('HDEL', HEADS, track)
  end
end

-- Every index is lexical, so each score is zero.
local function add_to_index(key, ids)
  local scored = {}
  for i = 1, #ids do scored[2 * i - 1], scored[2 * i] = '0', ids[i] end
  spread('ZADD', key, scored)
end
