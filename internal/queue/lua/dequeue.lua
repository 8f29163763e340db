-- Does what asynq's own dequeue does, in the first of some lanes that has a task.
-- Its caller has taken one token from a bell. Any further task needs another, so
-- it is one for which no idle worker has been woken.
--
-- Returns the lane, and then each task's message with its job's head and spec.
-- It stands alone, without lua/lib.
local LEASE_SECONDS = 30
local call, most = redis.call, tonumber(ARGV[1])

for place = 2, #ARGV do
  local lane = ARGV[place]
  local prefix, tasks = 'asynq:{sandq.' .. lane .. '}:', {lane}
  local wanted = call('EXISTS', prefix .. 'paused') == 0
  while wanted do
    local id = call('RPOPLPUSH', prefix .. 'pending', prefix .. 'active')
    if not id then break end
    call('HSET', prefix .. 't:' .. id, 'state', 'active')
    call('ZADD', prefix .. 'lease', call('TIME')[1] + LEASE_SECONDS, id)
    local task = call('HMGET', prefix .. 't:' .. id, 'msg', 'job')
    tasks[#tasks + 1] = {task[1], unpack(call('HMGET', task[2] or '', 'head', 'spec'))}
    wanted = #tasks <= most and call('RPOP', 'sandq:bell:' .. lane)
  end
  if #tasks > 1 then return tasks end
end
return false
