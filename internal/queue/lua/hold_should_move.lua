-- Says whether a job that has waited on its worker for slots or memory should be given back,
-- because another worker could start it now. The wait that earns a move doubles with each one, so
-- a job that keeps coming too late in the end stays where it is, and gets its slots there.

local FIRST_WAIT = SECOND / 5

local function main(ref, token, slots, memory_mb, waited_us)
  local job = load_held_job(ref, token)
  if not job or job.session or tonumber(waited_us) < FIRST_WAIT * 2 ^ (job.moves or 0) then return 0 end
  -- While any ticket waits, no worker is idle.
  if call('EXISTS', keys.Ticketed(job.lane), keys.Ticketed(other_lane(job.lane))) > 0 then return 0 end

  for _, incarnation in ipairs(call('ZRANGE', keys.Heartbeats, 0, -1)) do
    local group, draining, free_slots, free_memory_mb =
      unpack(call('HMGET', keys.Worker(incarnation), 'group', 'draining', 'free_slots', 'free_memory_mb'))
    local fits = free_slots and tonumber(free_slots) >= tonumber(slots) and tonumber(free_memory_mb) >= tonumber(memory_mb)
    if fits and incarnation ~= job.holder and group == group_of(job.lane) and draining ~= '1' then
      job.moves = (job.moves or 0) + 1
      save_job(ref, job)
      return 1
    end
  end
  return 0
end
