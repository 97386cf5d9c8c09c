-- ARGV: worker, token, then a track and a number for each quota. Returns the time, then bodies and states by quota.
local worker, token = ARGV[1], ARGV[2]
local _, packed_now = clock()
local running = pack('running', token, worker) .. packed_now

local function take(stream, wanted)
  local taken = {}
  for i, pending in ipairs(call('XPENDING', stream, GROUP, '-', '+', wanted, RETURNED)) do
    taken[i] = call('XCLAIM', stream, GROUP, worker, '0', pending[1])[1]
  end
  if #taken == wanted then return taken end
  local fresh = call('XREADGROUP', 'GROUP', GROUP, worker, 'COUNT', wanted - #taken, 'STREAMS', stream, '>')
  if not fresh then return taken end
  if #taken == 0 then return fresh[1][2] end
  for _, entry in ipairs(fresh[1][2]) do taken[#taken + 1] = entry end
  return taken
end

local reply = {packed_now}
for quota = 3, #ARGV, 2 do
  local track, wanted = ARGV[quota], tonumber(ARGV[quota + 1])
  local pause = 'pause:' .. string.match(track, '^[^\t]*')
  if call('HEXISTS', HEADS, track) == 1 and call('HEXISTS', RECORDS, pause) == 0 then
    local taken, ids, fields = take(STREAM .. track, wanted), {}, {}
    for i = 1, #taken do ids[i] = taken[i][2][2] end
    local states = fetch(STATES, ids)
    for i = 1, #ids do
      local stored = states[i]
      local state = sub(stored, 1, 2 + #taken[i][1]) .. running .. sub(stored, unpack_limit(stored, 5, 1) + 1)
      states[i], fields[2 * i - 1], fields[2 * i] = state, ids[i], state
    end
    local lane = split_track(track)
    spread('HSET', STATES, fields)
    spread('ZREM', index_of('ready', lane), ids)
    add_to_index(index_of('running', lane), ids)
    call('SADD', BUSY, track)
    if call('EXISTS', index_of('ready', lane)) == 1 then find_head(track) else call('HDEL', HEADS, track) end
    reply[#reply + 1] = fetch(BODIES, ids)
    reply[#reply + 1] = states
  end
end
return reply
