-- Keeps an incarnation alive. Returns the jobs that it should kill, the current
-- template revisions, its sessions that have changed, and whether it should drain.
-- Returns false if it has been declared dead.
local function main(incarnation, stopping, low_disk, sessions_full, drained, report, free_slots, free_memory_mb, full_for, crowded)
  local key = keys.Worker(incarnation)
  if not is_alive(incarnation) then return false end
  call('ZADD', keys.Heartbeats, now, incarnation)

  local slots, was_draining, had_low_disk, worker = unpack(call('HMGET', key, 'slots', 'draining', 'low_disk', 'id'))
  local drain_asked = call('EXISTS', keys.Drain(worker))
  local draining = stopping
  if drain_asked == 1 then draining = '1' else drained = '0' end
  call('HSET', key, 'draining', draining, 'stopping', stopping, 'sessions_full', sessions_full, 'rested', drained, 'report', report,
    'free_slots', free_slots, 'free_memory_mb', free_memory_mb, 'full_for', full_for, 'crowded', crowded)
  if draining ~= was_draining or low_disk ~= had_low_disk then
    offer_slots(incarnation, draining == '1' and 0 or tonumber(slots), tonumber(low_disk))
  end

  local cancels = call('SMEMBERS', keys.Cancels(incarnation))
  local revisions = call('HVALS', keys.Templates)
  local changed_sessions = call('SRANDMEMBER', keys.ChangedSessions(worker), STEP)
  return {cancels, revisions, changed_sessions, drain_asked}
end
