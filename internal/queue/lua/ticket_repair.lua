-- Replaces the tickets and doorbell tokens of one lane that were lost on their
-- way to a worker. Returns 1 if there may be more to do.
local function main(lane)
  local ticketed = keys.Ticketed(lane)

  -- Tickets that no worker can take would count against their tenants' caps.
  if not is_session_lane(lane) and call('HEXISTS', keys.Slots, group_of(lane)) == 0 then
    for _, ref in ipairs(call('ZRANGE', ticketed, 0, STEP - 1)) do requeue(ref, load_job(ref), 0) end
  end

  local refs = due_members(ticketed, now)
  for _, ref in ipairs(refs) do
    local job = load_job(ref)
    if task_is_pending(job.lane, format_int(job.task)) then
      call('ZADD', ticketed, now + TICKET_CHECK, ref)
    else
      issue_ticket(ref, job)
      save_job(ref, job)
    end
  end

  repair_doorbell(lane, STEP)
  deferred.dirty_lanes[lane] = true
  return #refs == STEP and 1 or 0
end
