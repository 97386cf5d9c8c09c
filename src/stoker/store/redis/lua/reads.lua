-- The plain reads. ARGV[1] names one, and ARGV[2] packs its arguments.
local reads = {}

function reads.time()
  return select(2, clock())
end

function reads.held(worker)
  local ids, tokens = {}, {}
  for _, track in ipairs(call('SMEMBERS', BUSY)) do
    local stream = STREAM .. track
    for _, pending in ipairs(call('XPENDING', stream, GROUP, '-', '+', call('XLEN', stream), worker)) do
      ids[#ids + 1] = call('XRANGE', stream, pending[1], pending[1])[1][2][2]
    end
  end
  for i, stored in ipairs(fetch(STATES, ids)) do tokens[i] = token_of(stored) end
  return {ids, tokens}
end

function reads.holders()
  local seen, workers = {[RETURNED] = true}, {}
  for _, track in ipairs(call('SMEMBERS', BUSY)) do
    for _, consumer in ipairs(call('XPENDING', STREAM .. track, GROUP)[4] or {}) do
      if not seen[consumer[1]] then seen[consumer[1]], workers[#workers + 1] = true, consumer[1] end
    end
  end
  return workers
end

function reads.get(ids, with_large)
  local function large(key)
    return with_large and call('EXISTS', key) == 1 and fetch(key, ids) or {}
  end
  return {fetch(BODIES, ids), fetch(STATES, ids), large(PAYLOADS), large(RESULTS)}
end

function reads.notes(ids, prefixes)
  local found = {}
  for _, id in ipairs(ids) do
    local names = {}
    for _, name in ipairs(call('HKEYS', NOTES .. id)) do
      for _, prefix in ipairs(prefixes) do
        if sub(name, 1, #prefix) == prefix then
          names[#names + 1] = name
          break
        end
      end
    end
    if #names > 0 then found[#found + 1] = {id, names, fetch(NOTES .. id, names)} end
  end
  return found
end

function reads.lines(wanted)
  local ids = {}
  for hold, count in pairs(wanted) do
    for _, place in ipairs(call('ZRANGE', LINE .. hold, '0', count - 1)) do ids[#ids + 1] = sub(place, 9) end
  end
  return {fetch(BODIES, ids), fetch(STATES, ids)}
end

function reads.counts(states)
  local counts = {}
  for _, lane in ipairs(call('ZRANGE', LANES, '0', '-1')) do
    for _, state in ipairs(states) do
      local count = count_of(state, lane)
      if count > 0 then counts[#counts + 1] = {lane, state, count} end
    end
  end
  return counts
end

function reads.records(names)
  return fetch(RECORDS, names)
end

-- The bounds of these two follow the packed arguments, since they are not valid UTF-8.
function reads.members(limit)
  return call('ZRANGE', MEMBERS, ARGV[3], ARGV[4], 'BYLEX', 'LIMIT', '0', limit)
end

function reads.scan(limit, reverse)
  local names = call(reverse and 'ZREVRANGEBYLEX' or 'ZRANGEBYLEX', NAMES, ARGV[3], ARGV[4], 'LIMIT', '0', limit)
  return {names, fetch(RECORDS, names)}
end

function reads.due(kind, limit)
  local names = call('ZRANGE', DUE .. kind, '-inf', (clock()), 'BYSCORE', 'LIMIT', '0', limit)
  return {names, fetch(RECORDS, names)}
end

function reads.signals(limit)
  local ids = call('ZRANGE', SIGNAL_IDS, '-', '+', 'BYLEX', 'LIMIT', '0', limit)
  return {ids, fetch(SIGNALS, ids)}
end

return reads[ARGV[1]](unpack(cmsgpack.unpack(ARGV[2])))
