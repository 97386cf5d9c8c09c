-- Commits one job that is ready now and has nothing else. Returns 0 for a conflict, 1 if it rang, and 2 if it did not.
local id, lane, priority, fixed, must_ring = unpack(ARGV)
local now, packed_now = clock()
if call('HSETNX', BODIES, id, stamp_body(packed_now, fixed)) == 0 then return 0 end
local track = lane .. '\t' .. priority
local first = open_stream(track, now)
local entry = call('XADD', STREAM .. track, '*', 'id', id)
call('HSET', STATES, id, with_entry(entry, new_state_rest('ready', track, now, '')))
call('ZADD', index_of('ready', lane), '0', id)
if first then call('ZADD', LANES, '0', lane) end
if not first and must_ring == '0' then return 2 end
ring(pack({{lane, tonumber(priority), now}}))
return 1
