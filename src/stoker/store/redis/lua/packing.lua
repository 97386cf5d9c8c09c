-- Reads and splices the MessagePack of codec.py. Only leading fields are unpacked, so users' data stays opaque.

local function stamp_body(packed_now, fixed)
  return '\146' .. packed_now .. fixed
end

-- What follows the entry in a new job's state. The last three values are its past, ended and result.
local function new_state_rest(state, track, due, hold)
  return pack(state, '', '', 0, track, due, hold) .. '\196\0\0\196\0'
end

-- The two bytes start an array of eleven values and a short string.
local function with_entry(entry, rest)
  return string.char(155, 160 + #entry) .. entry .. rest
end

local function split_at_entry(stored)
  local length = 2 + string.byte(stored, 2) - 160
  return sub(stored, 1, length), sub(stored, length + 1)
end

local function token_of(stored)
  local _, _, _, token = unpack_limit(stored, 3, 1)
  return token
end

local function place_of(stored)
  local _, _, state, _, _, _, track, due, hold = unpack_limit(stored, 8, 1)
  return due, hold, track, state
end
