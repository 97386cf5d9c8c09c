-- Helpers for every script.
local call, pack, unpack_limit, sub = redis.call, cmsgpack.pack, cmsgpack.unpack_limit, string.sub

-- Lua's stack holds 8,000 values. The number is even, so that no pair is split.
local CHUNK = 4000

-- The time in seconds, and the same packed.
local function clock()
  local time = call('TIME')
  local now = time[1] + time[2] / 1e6
  return now, pack(now)
end

local function chunk(values, first)
  return unpack(values, first, math.min(first + CHUNK - 1, #values))
end

local function spread(command, key, values)
  for first = 1, #values, CHUNK do call(command, key, chunk(values, first)) end
end

-- The values of a hash's fields, with false for each that is missing.
local function fetch(key, fields)
  if #fields == 0 then return {} end
  local values = call('HMGET', key, chunk(fields, 1))
  for first = CHUNK + 1, #fields, CHUNK do
    local more = call('HMGET', key, chunk(fields, first))
    for i = 1, #more do values[first + i - 1] = more[i] end
  end
  return values
end

-- XINFO answers with names and values in turn, in no promised order.
local function field(reply, name)
  for i = 1, #reply, 2 do
    if reply[i] == name then return reply[i + 1] end
  end
end

local function index_of(state, lane)
  return INDEX .. state .. ':' .. lane
end

-- Every job passes through running and few are there at once, so that index is not worth keeping sorted.
local function count_of(state, lane)
  return call(state == 'running' and 'SCARD' or 'ZCARD', index_of(state, lane))
end

local function unlist(state, lane, ids)
  spread(state == 'running' and 'SREM' or 'ZREM', index_of(state, lane), ids)
end

local function split_track(track)
  local lane, priority = string.match(track, '^(.*)\t(.*)$')
  return lane, tonumber(priority)
end

local function ring(packed_heads)
  call('XADD', BELL, 'MAXLEN', '~', '100', '*', 'heads', packed_heads)
end
