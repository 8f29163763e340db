-- A batch's hash has its state, and the number of its rows by status. A row's name
-- is "<line>" or "<line>-<retry>". The ref of its job is the batch's field "stem"
-- followed by that name.

local function row_name(job)
  if job.retry then return format_int(job.line) .. '-' .. job.retry end
  return format_int(job.line)
end

-- batch_refusal returns 'unknown' or 'expired' for a batch that cannot be changed.
local function batch_refusal(batch)
  local version, expired = unpack(call('HMGET', keys.Batch(batch), 'v', 'expired'))
  if not version then return 'unknown' end
  if tonumber(version) > FORMAT then refuse_newer('batch', batch, version) end
  if expired then return 'expired' end
end

-- update_idle_time keeps in the field "rested" since when a batch has had nothing
-- to do. Its retention counts from then. For a closed batch, that is also its end.
local function update_idle_time(batch)
  local key = keys.Batch(batch)
  local queued, running, retrying, idle_since = unpack(call('HMGET', key, 'jobs:queued', 'jobs:running', 'retrying', 'rested'))
  local busy = queued or running or retrying
  if busy and idle_since then
    call('HDEL', key, 'rested')
    call('ZREM', keys.IdleBatches, batch)
  elseif not busy and not idle_since then
    call('HSET', key, 'rested', now)
    call('ZADD', keys.IdleBatches, now, batch)
  end
end

-- expire_batch leaves the deletion of the batch's jobs to batch_work.lua.
local function expire_batch(batch)
  local tenant, id = split_ref(batch)
  call('ZREM', keys.TenantBatches(tenant), id)
  call('ZREM', keys.BatchStarts, batch)
  call('ZREM', keys.IdleBatches, batch)
  call('HSET', keys.Batch(batch), 'expired', now)
  call('SADD', keys.BatchWork, batch)
end
