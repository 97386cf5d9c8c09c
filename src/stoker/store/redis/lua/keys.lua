-- The map of a namespace's keys, and the start of every script.
--
-- KEYS[1] is the prefix "stoker:{namespace}:". No key has that name, so a Cluster node that is handing over the slot
-- runs no script on the half of the keys that it still has.
-- A track is a lane, a tab and a priority. codec.py describes bodies, states and records.
local PREFIX = KEYS[1]

local VERSION = PREFIX .. 'version'    -- hash: the layout's version, and the last signal's id
local BELL = PREFIX .. 'bell'          -- stream: the latest hints; bell.py reads it directly

local BODIES = PREFIX .. 'bodies'      -- hash: job id -> what never changes
local STATES = PREFIX .. 'states'      -- hash: job id -> what does
local PAYLOADS = PREFIX .. 'payloads'  -- hash: job id -> a payload too large for its body; a claim reads it directly
local RESULTS = PREFIX .. 'results'    -- hash: job id -> a result too large for its state
local NOTES = PREFIX .. 'notes:'       -- .. job id; hash: name -> note

local STREAM = PREFIX .. 'stream:'     -- .. track; stream: the ids of its ready and running jobs
local HEADS = PREFIX .. 'heads'        -- zset: tracks with a ready job, by the due time of the first
local BUSY = PREFIX .. 'busy'          -- set: tracks whose streams may have consumers
local GROUP = 'workers'                -- each stream's consumer group, in which a worker's id names its consumer
local RETURNED = '\treturned'          -- the consumer that keeps the places of jobs that were handed back

local LANES = PREFIX .. 'lanes'        -- lexical zset: lanes that may have jobs
local INDEX = PREFIX .. 'index:'       -- .. state:lane; lexical zset: job ids; for running jobs, a plain set
local SCHEDULED = PREFIX .. 'scheduled' -- zset: job id by due time
local PURGE = PREFIX .. 'purge'        -- zset: job id by the time to delete it
local LINE = PREFIX .. 'line:'         -- .. hold; zset: big-endian due time and job id, by minus the priority
local MEMBERS = PREFIX .. 'members'    -- lexical zset: member, newline, job id
local MEMBER_OF = PREFIX .. 'member-of' -- hash: job id -> its element of MEMBERS

local RECORDS = PREFIX .. 'records'    -- hash: name -> record
local NAMES = PREFIX .. 'names'        -- lexical zset: names of records
local DUE = PREFIX .. 'due:'           -- .. kind; zset: name by due time
local KINDS = PREFIX .. 'kinds'        -- set: kinds that have a DUE key

local SIGNALS = PREFIX .. 'signals'    -- hash: id -> signal
local SIGNAL_IDS = PREFIX .. 'signal-ids' -- lexical zset: ids of signals
