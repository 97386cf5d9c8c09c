-- ARGV: the most jobs to delete, then every state.
local groups, count = overdue(PURGE, ARGV[1])
for _, group in pairs(groups) do
  leave(group.track, group.state, group.ids)
  erase(group.ids)
end

for _, track in ipairs(call('SMEMBERS', BUSY)) do
  local in_use = false
  for _, consumer in ipairs(call('XINFO', 'CONSUMERS', STREAM .. track, GROUP)) do
    local name, pending = field(consumer, 'name'), field(consumer, 'pending')
    if pending > 0 then in_use = true else call('XGROUP', 'DELCONSUMER', STREAM .. track, GROUP, name) end
  end
  if not in_use then call('SREM', BUSY, track) end
end

for _, lane in ipairs(call('ZRANGE', LANES, '0', '-1')) do
  local indexes = {}
  for i = 2, #ARGV do indexes[i - 1] = index_of(ARGV[i], lane) end
  if call('EXISTS', unpack(indexes)) == 0 then call('ZREM', LANES, lane) end
end
return count
