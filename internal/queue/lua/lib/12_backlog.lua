-- Jobs wait in backlogs, and a lane has only as many tickets as its group has slots.
-- The next ticket goes to the tenant that has had the least slot time for its weight, and
-- then to that tenant's flow that has had the fewest tickets (stride scheduling).
--
-- job.place is one of backlog, delayed, ticketed and held. Jobs in the last two are
-- active, and count against their tenant's cap. A session's job waits in the place
-- "line" instead of a backlog, and counts against no cap.

-- A flow is one queue of a tenant, named "<priority>" or "<priority>.<batch>".
-- Low gets one turn to normal's eight.
local function flow_stride(flow) return string.sub(flow, 1, 3) == 'low' and 8 or 1 end

-- join_flow_turns puts a new flow one stride behind whichever is next, so it neither jumps
-- the queue by rejoining nor saves up turns by staying away.
local function join_flow_turns(key, flow)
  if call('ZSCORE', key, flow) then return end
  local first = call('ZRANGE', key, '0', '0', 'WITHSCORES')
  call('ZADD', key, (tonumber(first[2]) or 0) + flow_stride(flow), flow)
end

local function join_tenant_turns(lane, tenant)
  if call('ZSCORE', keys.TenantTurns(lane), tenant) then return end
  limit_credit(group_of(lane), tenant)
  call('ZADD', keys.TenantTurns(lane), score_of(group_of(lane), tenant), tenant)
end

-- free_tickets returns how many more tickets a lane may have.
local function free_tickets(lane) return group_slots(group_of(lane)) - call('ZCARD', keys.Ticketed(lane)) end

local function activate(ref, job, tenant)
  job.place = 'ticketed'
  call('HINCRBY', keys.Active, tenant, '1')
  count_ticket(tenant, job)
  issue_ticket(ref, job)
end

-- choose_lane decides which of a capped tenant's lanes gets its next ticket: a high one
-- eight times in nine. Among equals, the clock serves as a random choice.
local function choose_lane(tenant, lanes)
  local high, normal = {}, {}
  for _, lane in ipairs(lanes) do table.insert(is_high(lane) and high or normal, lane) end
  local candidates = #high > 0 and high or normal
  if #high > 0 and #normal > 0 then
    local contests = call('HINCRBY', keys.LaneContests, tenant, 1)
    if contests % 9 == 0 then candidates = normal end
  end
  return candidates[now % #candidates + 1]
end

-- restore_turns gives a tenant its turns again in the lanes where it was at its cap, or out of room.
local function restore_turns(tenant)
  local lanes = call('SPOP', keys.CappedLanes(tenant), STEP)
  for _, lane in ipairs(lanes) do
    join_tenant_turns(lane, tenant)
    deferred.dirty_lanes[lane] = true
  end
  if #lanes > 1 then table.insert(deferred.preferred_lanes, choose_lane(tenant, lanes)) end
end

local function deactivate(tenant)
  local active = call('HINCRBY', keys.Active, tenant, '-1')
  if active == 0 then call('HDEL', keys.Active, tenant) end
  if share_of(tenant).max_running then restore_turns(tenant) end
end

-- is_fair_now says whether a tenant with this score may have a ticket, as far as other tenants go.
local function is_fair_now(lane, tenant, score)
  return score <= score_limit(lane) and not keep_last_slot(group_of(lane), tenant, score)
end

-- may_skip_backlog says whether a new job may have a ticket at once.
local function may_skip_backlog(lane, tenant)
  local somebody_waits = call('EXISTS', keys.TenantTurns(lane), keys.FlowTurns(lane, tenant)) > 0
  if somebody_waits or free_tickets(lane) <= 0 or at_cap(tenant) or out_of_room(tenant) then return false end
  limit_credit(group_of(lane), tenant)
  return is_fair_now(lane, tenant, score_of(group_of(lane), tenant))
end

-- has_turns holds the backlogs that this script has given their turns. It only saves calls.
local has_turns = {}

local function session_line_of(job) return job.parallel and keys.SessionParallel(job.session) or keys.SessionLine(job.session) end

-- enqueue makes a job wait: rows of a batch by their line number, and other jobs in
-- the order of submission. If nothing is ahead of it, it gets a ticket at once.
local function enqueue(ref, job)
  local tenant, id = split_ref(ref)
  if job.session then
    job.place = 'line'
    deferred.dirty_sessions[job.session] = true
    if job.parallel then
      call('ZADD', keys.SessionParallel(job.session), 0, id)
    else
      call('ZADD', keys.SessionLine(job.session), job.seq, id)
    end
    return
  end
  local backlog = keys.Backlog(job.lane, tenant, job.flow)
  if not has_turns[backlog] then
    if may_skip_backlog(job.lane, tenant) then
      activate(ref, job, tenant)
      return
    end
    join_flow_turns(keys.FlowTurns(job.lane, tenant), job.flow)
    join_tenant_turns(job.lane, tenant)
    has_turns[backlog] = true
    deferred.dirty_lanes[job.lane] = true
  end
  job.place = 'backlog'
  write_later('ZADD', backlog, format_int(job.line or job.seq), id)
end

-- drop_turns_if_empty takes away the turns of a flow, and of a tenant, that has nothing waiting.
local function drop_turns_if_empty(lane, tenant, flow)
  if call('EXISTS', keys.Backlog(lane, tenant, flow)) == 1 then return end
  call('ZREM', keys.FlowTurns(lane, tenant), flow)
  if call('EXISTS', keys.FlowTurns(lane, tenant)) == 1 then return end
  call('ZREM', keys.TenantTurns(lane), tenant)
  call('SREM', keys.CappedLanes(tenant), lane)
  if not is_high(lane) then call('HDEL', keys.LaneContests, tenant) end
end

-- activate_next gives a ticket to the next job of a tenant.
local function activate_next(lane, tenant)
  local flow_turns = keys.FlowTurns(lane, tenant)
  local flow = call('ZRANGE', flow_turns, '0', '0')[1]
  local id = call('ZPOPMIN', keys.Backlog(lane, tenant, flow))[1]
  call('ZINCRBY', flow_turns, flow_stride(flow), flow)
  drop_turns_if_empty(lane, tenant, flow)
  local ref = tenant .. ':' .. id
  local job = load_job(ref)
  activate(ref, job, tenant)
  save_job(ref, job)
end

-- fill_lane gives a lane's free tickets to the jobs whose turn it is. It says whether it changed anything.
local function fill_lane(lane)
  local changed = false
  -- This is read only once a tenant is known to wait.
  local free
  for _ = 1, STEP do
    if free == 0 then break end
    local tenant, score = first_in_turn(lane)
    if not tenant then break end
    free = free or free_tickets(lane)
    if free <= 0 then break end
    local no_room = out_of_room(tenant)
    if no_room or at_cap(tenant) then
      call('ZREM', keys.TenantTurns(lane), tenant)
      call('SADD', keys.CappedLanes(tenant), lane)
      if no_room then call('SADD', keys.TenantsOutOfRoom, tenant) end
    elseif is_fair_now(lane, tenant, score) then
      activate_next(lane, tenant)
      free = free - 1
    else
      break
    end
    changed = true
  end
  return changed
end

-- fill_lanes also fills the group's other lane, whose jobs may have waited for those of this one.
local function fill_lanes(lane)
  if fill_lane(lane) and fill_lane(other_lane(lane)) then fill_lane(lane) end
end

-- leave_place takes a job out of wherever it waits or is held.
local function leave_place(ref, job)
  local tenant, id = split_ref(ref)
  if job.place == 'backlog' then
    local backlog = keys.Backlog(job.lane, tenant, job.flow)
    write_later('ZREM', backlog, id)
    if not deferred.maybe_empty[backlog] then
      deferred.maybe_empty[backlog] = {lane = job.lane, tenant = tenant, flow = job.flow}
    end
  elseif job.place == 'delayed' then
    call('ZREM', keys.Delayed, ref)
  elseif job.place == 'ticketed' then
    void_ticket(ref, job)
    deferred.dirty_lanes[job.lane] = true
  elseif job.place == 'held' then
    call('SREM', keys.Held(job.holder), ref)
    if job.cancel then call('SREM', keys.Cancels(job.holder), ref) end
    if job.awaits_room then increment_later(keys.Store, 'waiting:' .. tenant, -1) end
    if job.status == 'queued' and not job.session then charge_seconds(group_of(job.lane), tenant, WASTED_TICKET) end
    uncount(tenant, job)
  end
  local was_active = job.place == 'ticketed' or job.place == 'held'
  if was_active and not job.session then deactivate(tenant) end
  job.place = nil
  job.holder = nil
  job.awaits_room = nil
end
