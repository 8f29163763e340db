-- The functions with which scripts read and write asynq's tasks, in asynq's own layout.
-- A task's id is a string. Each pending task has one token on its lane's doorbell,
-- which wakes exactly one idle worker.

local call = redis.call

local function queue_name(lane) return 'sandq.' .. lane end

-- queue_prefix returns the start of all of asynq's keys for a lane.
local function queue_prefix(lane) return 'asynq:{' .. queue_name(lane) .. '}:' end

local function register_queue(lane) call('SADD', 'asynq:queues', queue_name(lane)) end

-- protobuf_bytes encodes a field of fewer than 2^14 bytes.
local function protobuf_bytes(field, bytes)
  local size = #bytes
  local length = size < 128 and string.char(size) or string.char(size % 128 + 128, math.floor(size / 128))
  return string.char(field * 8 + 2) .. length .. bytes
end

-- push_task adds a task to a lane. dequeue.lua reads the job's head and spec from job_key.
local function push_task(lane, id, payload, job_key, now_us)
  local prefix = queue_prefix(lane)
  local message = protobuf_bytes(1, 'sandq:ticket')
    .. protobuf_bytes(2, payload)
    .. protobuf_bytes(3, id)
    .. protobuf_bytes(4, queue_name(lane))
    -- It has 25 retries, so that asynq never archives it, and 60 seconds for its handler.
    .. string.char(5 * 8, 25, 8 * 8, 60)
  call('HSET', prefix .. 't:' .. id, 'msg', message, 'job', job_key, 'state', 'pending', 'pending_since', now_us .. '000')
  call('LPUSH', prefix .. 'pending', id)
  call('LPUSH', keys.Doorbell(lane), '1')
end

local function task_is_pending(lane, id) return call('HGET', queue_prefix(lane) .. 't:' .. id, 'state') == 'pending' end

-- remove_pending_task deletes a task and its token, unless a worker has dequeued it.
local function remove_pending_task(lane, id)
  if not task_is_pending(lane, id) then return end
  local prefix = queue_prefix(lane)
  call('LREM', prefix .. 'pending', 1, id)
  call('DEL', prefix .. 't:' .. id)
  call('RPOP', keys.Doorbell(lane))
end

-- tasks_ahead returns how many tasks will be dequeued before this one, or nil if it is not pending.
local function tasks_ahead(lane, id)
  local pending = queue_prefix(lane) .. 'pending'
  local behind = call('LPOS', pending, id)
  if not behind then return nil end
  return call('LLEN', pending) - behind - 1
end

-- repair_doorbell removes spare tokens, and adds up to max_added that are missing.
local function repair_doorbell(lane, max_added)
  local doorbell = keys.Doorbell(lane)
  local missing = call('LLEN', queue_prefix(lane) .. 'pending') - call('LLEN', doorbell)
  for _ = 1, math.min(missing, max_added) do call('LPUSH', doorbell, 1) end
  if missing < 0 then call('RPOP', doorbell, -missing) end
end
