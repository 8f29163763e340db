-- Does what asynq's own dequeue does, for the first of some queues that has a
-- task. Returns that queue's place among the arguments, the task's message, and
-- its job's head and spec. It stands alone, without lua/lib.
local LEASE_SECONDS = 30

for place, name in ipairs(ARGV) do
  local prefix = 'asynq:{' .. name .. '}:'
  local id = redis.call('EXISTS', prefix .. 'paused') == 0 and redis.call('RPOPLPUSH', prefix .. 'pending', prefix .. 'active')
  if id then
    redis.call('HSET', prefix .. 't:' .. id, 'state', 'active')
    redis.call('ZADD', prefix .. 'lease', redis.call('TIME')[1] + LEASE_SECONDS, id)
    local task = redis.call('HMGET', prefix .. 't:' .. id, 'msg', 'job')
    return {place, task[1], unpack(redis.call('HMGET', task[2] or '', 'head', 'spec'))}
  end
end
return false
