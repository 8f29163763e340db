-- Does what asynq's own scripts do to end some tasks, and then to dequeue from the
-- first of some lanes that has any. Returns that lane, and then for each task its
-- message and its job's head and spec.

local LEASE_SECONDS = 30

-- end_tasks takes a queue's prefix and a task's id for each task, with spaces between all.
local function end_tasks(done_tasks)
  for prefix, id in string.gmatch(done_tasks, '(%S+) (%S+)') do
    local was_leased = call('ZREM', prefix .. 'lease', id) == 1
    if was_leased then
      call('LREM', prefix .. 'active', '-1', id)
      call('DEL', prefix .. 't:' .. id)
    end
  end
end

-- dequeue_from returns the reply for one lane, or nil if it has no task. The caller has
-- taken one token from a doorbell. Each further task needs another, so it is one for
-- which no idle worker has been woken.
local function dequeue_from(lane, max_tasks)
  local prefix = queue_prefix(lane)
  if call('LLEN', prefix .. 'pending') == 0 or call('EXISTS', prefix .. 'paused') == 1 then return nil end
  local lease_end = string.format('%.0f', call('TIME')[1] + LEASE_SECONDS)
  local reply = {lane}
  for taken = 1, max_tasks do
    local id = call('RPOPLPUSH', prefix .. 'pending', prefix .. 'active')
    if not id then break end
    local key = prefix .. 't:' .. id
    call('HSET', key, 'state', 'active')
    call('ZADD', prefix .. 'lease', lease_end, id)
    local message, job_key = unpack(call('HMGET', key, 'msg', 'job'))
    local head, spec = unpack(call('HMGET', job_key or '', 'head', 'spec'))
    reply[#reply + 1] = {message, head, spec}
    if taken == max_tasks then break end
    local token = call('RPOP', keys.Doorbell(lane))
    if not token then break end
  end
  return reply
end

local function main(max_tasks, done_tasks, lane_list)
  end_tasks(done_tasks)
  for _, lane in ipairs(lane_list) do
    local reply = dequeue_from(lane, tonumber(max_tasks))
    if reply then return reply end
  end
  return false
end
