-- ARGV[1] lists each job's id, token (false for any) and note names. The notes follow. Returns the ids refused.
local refused, at = {}, 1
for _, entry in ipairs(cmsgpack.unpack(ARGV[1])) do
  local id, token, names = unpack(entry)
  local stored = call('HGET', STATES, id)
  if stored and (not token or token_of(stored) == token) then
    for i, name in ipairs(names) do call('HSET', NOTES .. id, name, ARGV[at + i]) end
  else
    refused[#refused + 1] = id
  end
  at = at + #names
end
return refused
