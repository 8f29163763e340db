-- Makes an incarnation alive, and ends any earlier one of the same worker. It gets the background
-- jobs that an earlier one has left running.
local function main(incarnation, worker, group, slots, max_sessions, memory_mb, version)
  local key = keys.Worker(incarnation)
  slots = tonumber(slots)

  local earlier = call('HGET', keys.Incarnations, worker)
  if earlier == incarnation then return 1 end
  if earlier then
    fence(earlier)
    recover_jobs(earlier)
  end

  for _, ref in ipairs(call('SMEMBERS', keys.Held(interim_holder(worker)))) do change_holder(ref, load_job(ref), incarnation) end

  call('HSET', keys.Incarnations, worker, incarnation)
  call('HSET', key, 'id', worker, 'group', group, 'slots', slots, 'started', now,
    'max_sessions', max_sessions, 'memory_mb', memory_mb, 'version', version)
  call('HSET', keys.LastWorkerSlots, group, slots)
  call('ZREM', keys.AbsentWorkers, worker)
  call('ZADD', keys.Heartbeats, now, incarnation)
  for _, lane in ipairs({group .. '.high', group .. '.normal'}) do
    call('SADD', keys.Lanes, lane)
    register_queue(lane)
  end

  call('PERSIST', keys.Drain(worker))
  local draining = call('EXISTS', keys.Drain(worker))
  call('HSET', key, 'draining', draining)
  offer_slots(incarnation, draining == 1 and 0 or slots, 0)
  return 1
end
