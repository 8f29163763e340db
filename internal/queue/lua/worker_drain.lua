-- Asks a live worker to drain, or takes that back, and returns its incarnation.
-- The request belongs to the worker's id, so it outlasts a restart.
local function main(worker, drain)
  local incarnation = call('HGET', keys.Incarnations, worker)
  if not incarnation then return false end
  local key = keys.Worker(incarnation)
  local slots, stopping, low_disk = unpack(call('HMGET', key, 'slots', 'stopping', 'low_disk'))
  if drain == '1' then
    call('SET', keys.Drain(worker), 1)
  else
    call('DEL', keys.Drain(worker))
    call('HSET', key, 'rested', 0)
  end
  local draining = drain == '1' or stopping == '1'
  call('HSET', key, 'draining', draining and 1 or 0)
  offer_slots(incarnation, draining and 0 or tonumber(slots), tonumber(low_disk))
  return incarnation
end
