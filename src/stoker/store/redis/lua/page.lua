-- ARGV: the upper bound, the limit, then a state and a lane for each group. Merges the groups' indexes, highest first.
-- Returns that page, and then all the ids of the running groups, which are in no order.
local limit = tonumber(ARGV[2])

-- Ids are compared as two numbers, because Lua compares strings by the server's locale.
local function cursor(key, bound)
  local id = call('ZRANGE', key, bound, '-', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
  return id and {key = key, id = id, high = tonumber(sub(id, 1, 12), 16), low = tonumber(sub(id, 13), 16)}
end

local function lower(a, b)
  return a.high < b.high or (a.high == b.high and a.low < b.low)
end

local cursors, ids, running = {}, {}, {}
for i = 3, #ARGV, 2 do
  local key = index_of(ARGV[i], ARGV[i + 1])
  if ARGV[i] == 'running' then
    running[#running + 1] = call('SMEMBERS', key)
  else
    cursors[#cursors + 1] = cursor(key, ARGV[1])
  end
end
table.sort(cursors, lower)
while #ids < limit and #cursors > 0 do
  local top = table.remove(cursors)
  ids[#ids + 1] = top.id
  local following = cursor(top.key, '(' .. top.id)
  if following then
    local first, last = 1, #cursors + 1
    while first < last do
      local middle = math.floor((first + last) / 2)
      if lower(cursors[middle], following) then first = middle + 1 else last = middle end
    end
    table.insert(cursors, first, following)
  end
end
return {ids, running}
