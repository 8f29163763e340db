-- Replaces the tickets and doorbell tokens of one lane that were lost on their way to a
-- worker, and takes back those that have become unfair. Returns 1 if there may be more to do.

-- recall_unfair_tickets returns long jobs to their backlogs if another tenant is now next. That
-- tenant would otherwise wait for every one of them to start.
local function recall_unfair_tickets(lane)
  local group = group_of(lane)
  local _, lowest = first_in_turn(lane)
  local limit = math.min(lowest or math.huge, score_limit(lane))
  if limit == math.huge then return end
  for _, ref in ipairs(call('ZREVRANGE', keys.Ticketed(lane), 0, STEP - 1)) do
    local tenant = split_ref(ref)
    local account = account_of(group, tenant)
    local score_without_it = score_of(group, tenant) - job_seconds(account) / share_of(tenant).weight
    if has_long_jobs(account) and score_without_it > limit then
      local job = load_job(ref)
      if task_is_pending(lane, format_int(job.task)) then requeue(ref, job, 0) end
    end
  end
end

local function main(lane)
  local ticketed = keys.Ticketed(lane)

  -- Tickets that no worker can take would count against their tenants' caps.
  if not is_session_lane(lane) and call('HEXISTS', keys.Slots, group_of(lane)) == 0 then
    for _, ref in ipairs(call('ZRANGE', ticketed, 0, STEP - 1)) do requeue(ref, load_job(ref), 0) end
  end

  if not is_session_lane(lane) then recall_unfair_tickets(lane) end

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
