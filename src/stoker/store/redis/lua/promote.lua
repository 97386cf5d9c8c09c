-- ARGV: the most jobs to make ready.
local groups, count = overdue(SCHEDULED, ARGV[1])
local ready = with_entry('', pack('ready'))
for _, group in pairs(groups) do
  leave(group.track, 'scheduled', group.ids)
  for i, stored in ipairs(group.states) do
    group.states[i] = ready .. sub(stored, unpack_limit(stored, 2, 1) + 1)
  end
  enter(group.track, 'ready', group.ids, group.states)
end
send_hints()
return count
