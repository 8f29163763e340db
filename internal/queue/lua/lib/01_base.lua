-- Every script starts with the files of this folder, in order. The Go package
-- "script" explains how a script gets its arguments and the names of keys.
--
-- A script may run twice, or long after its caller gave up, and must do no harm
-- then. Redis does not roll back, so a script checks all that it can before it writes.
--
-- A ref is "<tenant>:<id>". Times come from Redis's clock, and are in microseconds.

local FORMAT = 1
local SECOND = 1000000
-- STEP is the most jobs that one loop of one script touches.
local STEP = 200

local call = redis.call
local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

-- format_int writes a number without an exponent. Frequent calls also use it for
-- their arguments, because Redis is slow to convert a number itself.
local function format_int(number) return string.format('%.0f', number) end

-- split_ref returns the tenant and the id.
local function split_ref(ref)
  local colon = string.find(ref, ':', 1, true)
  if colon then return string.sub(ref, 1, colon - 1), string.sub(ref, colon + 1) end
end

local function tenant_of(ref) return (split_ref(ref)) end

-- due_members returns up to STEP members of a sorted set whose time is at or before the limit.
local function due_members(key, limit) return call('ZRANGEBYSCORE', key, '-inf', limit, 'LIMIT', 0, STEP) end

-- refuse_newer ends the script because a later release wrote a record. Go recognises the message.
local function refuse_newer(kind, ref, version)
  error(kind .. ' ' .. ref .. ' has format version ' .. version .. ', which is newer than this release: upgrade sandq')
end
