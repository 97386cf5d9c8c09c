-- ARGV: worker, token, then a track and a number for each quota. Returns the time, the bodies and the states.
-- Whatever can be done for all quotas at once is, since a claim may span hundreds of tracks.
local worker, token = ARGV[1], ARGV[2]
local _, packed_now = clock()

-- The entries taken, and the id of the job that is first in the track afterwards.
local function take(stream, wanted)
  local taken = {}
  for i, pending in ipairs(call('XPENDING', stream, GROUP, '-', '+', wanted, RETURNED)) do
    taken[i] = call('XCLAIM', stream, GROUP, worker, '0', pending[1])[1]
  end
  local left = wanted - #taken
  if left == 0 then return taken, first_ready(stream) end
  local count = #taken == 0 and wanted or left
  local fresh = call('XREADGROUP', 'GROUP', GROUP, worker, 'COUNT', count, 'STREAMS', stream, '>')
  if not fresh then return taken end
  fresh = fresh[1][2]
  local following = #fresh == left and job_from(stream, '(' .. fresh[left][1])
  if #taken == 0 then return fresh, following end
  for _, entry in ipairs(fresh) do taken[#taken + 1] = entry end
  return taken, following
end

local pauses = {}
for quota = 3, #ARGV, 2 do pauses[#pauses + 1] = 'pause:' .. string.match(ARGV[quota], '^[^\t]*') end
local paused = fetch(RECORDS, pauses)

local ids, n, busy, emptied, head_ids, head_tracks = {}, 0, {}, {}, {}, {}
for quota = 1, #pauses do
  local track = ARGV[2 * quota + 1]
  if not paused[quota] and call('ZSCORE', HEADS, track) then
    local taken, following = take(STREAM .. track, ARGV[2 * quota + 2])
    local lane, own = split_track(track), {}
    for i = 1, #taken do
      local id = taken[i][2][2]
      own[i], ids[n + i] = id, id
    end
    n = n + #taken
    unlist('ready', lane, own)
    spread('SADD', index_of('running', lane), own)
    busy[#busy + 1] = track
    if following then
      head_ids[#head_ids + 1], head_tracks[#head_ids + 1] = following, track
    else
      emptied[#emptied + 1] = track
    end
  end
end

local running = pack('running', token, worker) .. packed_now
local states, fields = fetch(STATES, ids), {}
local old_rest, new_rest
for i = 1, n do
  local front, rest = split_at_entry(states[i])
  -- Jobs that were enqueued together differ only in their entries.
  if rest ~= old_rest then old_rest, new_rest = rest, running .. sub(rest, unpack_limit(rest, 4, 0) + 1) end
  local state = front .. new_rest
  states[i], fields[2 * i - 1], fields[2 * i] = state, ids[i], state
end
spread('HSET', STATES, fields)

local heads = {}
for i, stored in ipairs(fetch(STATES, head_ids)) do
  heads[2 * i - 1], heads[2 * i] = place_of(stored), head_tracks[i]
end
spread('ZADD', HEADS, heads)
spread('ZREM', HEADS, emptied)
spread('SADD', BUSY, busy)
return {packed_now, fetch(BODIES, ids), states}
