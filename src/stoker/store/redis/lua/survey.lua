local function earliest(key)
  return call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] or '0'
end

local _, packed_now = clock()
local kinds, times = call('SMEMBERS', KINDS), {}
for i, kind in ipairs(kinds) do times[i] = earliest(DUE .. kind) end
local heads = call('ZRANGE', HEADS, '0', '-1', 'WITHSCORES')
local pauses = call('ZRANGE', NAMES, '[pause:', '(pause;', 'BYLEX')
return {packed_now, heads, pauses, earliest(SCHEDULED), kinds, times, call('EXISTS', SIGNALS)}
