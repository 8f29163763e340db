-- Jobs wait in backlogs, and a lane has only as many tickets as its group has slots.
-- The next ticket goes to the tenant, and then to the flow of that tenant, that has
-- had the fewest tickets for its weight (stride scheduling).
--
-- job.place is one of backlog, delayed, ticketed and held. Jobs in the last two are
-- active, and count against their tenant's cap. A session's job waits in the place
-- "line" instead of a backlog, and counts against no cap.

-- A flow is one queue of a tenant, named "<priority>" or "<priority>.<batch>".
-- Low gets one turn to normal's eight.
local function flow_stride(flow) return string.sub(flow, 1, 3) == 'low' and 8 or 1 end

-- share_cache only saves reads.
local share_cache = {}

-- share_of returns a tenant's weight, cap and quotas.
local function share_of(tenant)
  if not share_cache[tenant] then
    local found = call('HMGET', keys.Shares, tenant, '*')
    local packed = found[1] or found[2]
    share_cache[tenant] = packed and cmsgpack.unpack(packed) or {weight = 1}
  end
  return share_cache[tenant]
end

local function at_cap(tenant)
  local cap = share_of(tenant).max_running
  return cap and (tonumber(call('HGET', keys.Active, tenant)) or 0) >= cap
end

-- join_turns puts a newcomer one stride behind whoever is next, so it neither jumps
-- the queue by rejoining nor saves up turns by staying away.
local function join_turns(key, member, stride)
  if call('ZSCORE', key, member) then return end
  local first = call('ZRANGE', key, '0', '0', 'WITHSCORES')
  call('ZADD', key, (tonumber(first[2]) or 0) + stride, member)
end

-- free_tickets returns how many more tickets a lane may have.
local function free_tickets(lane)
  local slots = tonumber(call('HGET', keys.Slots, group_of(lane))) or 0
  return slots - call('ZCARD', keys.Ticketed(lane))
end

local function activate(ref, job, tenant)
  job.place = 'ticketed'
  call('HINCRBY', keys.Active, tenant, '1')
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

-- restore_turns gives a tenant its turns again in the lanes where it was at its cap.
local function restore_turns(tenant)
  local lanes = call('SPOP', keys.CappedLanes(tenant), STEP)
  for _, lane in ipairs(lanes) do
    join_turns(keys.TenantTurns(lane), tenant, 1 / share_of(tenant).weight)
    deferred.dirty_lanes[lane] = true
  end
  if #lanes > 1 then table.insert(deferred.preferred_lanes, choose_lane(tenant, lanes)) end
end

local function deactivate(tenant)
  local active = call('HINCRBY', keys.Active, tenant, '-1')
  if active == 0 then call('HDEL', keys.Active, tenant) end
  if share_of(tenant).max_running then restore_turns(tenant) end
end

-- has_turns holds the backlogs that this script has given their turns. It only saves calls.
local has_turns = {}

-- enqueue makes a job wait: rows of a batch by their line number, and other jobs in
-- the order of submission. If nothing is ahead of it, it gets a ticket at once.
local function enqueue(ref, job)
  local tenant, id = split_ref(ref)
  if job.session then
    job.place = 'line'
    deferred.dirty_sessions[job.session] = true
    call('ZADD', keys.SessionLine(job.session), job.seq, id)
    return
  end
  local backlog = keys.Backlog(job.lane, tenant, job.flow)
  if not has_turns[backlog] then
    local tenant_turns = keys.TenantTurns(job.lane)
    local flow_turns = keys.FlowTurns(job.lane, tenant)
    local nobody_waits = call('EXISTS', tenant_turns, flow_turns) == 0
    if nobody_waits and free_tickets(job.lane) > 0 and not at_cap(tenant) then
      activate(ref, job, tenant)
      return
    end
    join_turns(flow_turns, job.flow, flow_stride(job.flow))
    join_turns(tenant_turns, tenant, 1 / share_of(tenant).weight)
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

-- fill_lane gives a lane's free tickets to the jobs whose turn it is.
local function fill_lane(lane)
  local tenant_turns = keys.TenantTurns(lane)
  -- This is read only once a tenant is known to wait.
  local free
  for _ = 1, STEP do
    if free == 0 then return end
    local tenant = call('ZRANGE', tenant_turns, '0', '0')[1]
    if not tenant then return end
    free = free or free_tickets(lane)
    if free <= 0 then return end
    if at_cap(tenant) then
      call('ZREM', tenant_turns, tenant)
      call('SADD', keys.CappedLanes(tenant), lane)
    else
      local flow_turns = keys.FlowTurns(lane, tenant)
      local flow = call('ZRANGE', flow_turns, '0', '0')[1]
      local id = call('ZPOPMIN', keys.Backlog(lane, tenant, flow))[1]
      call('ZINCRBY', tenant_turns, 1 / share_of(tenant).weight, tenant)
      call('ZINCRBY', flow_turns, flow_stride(flow), flow)
      drop_turns_if_empty(lane, tenant, flow)
      local ref = tenant .. ':' .. id
      local job = load_job(ref)
      activate(ref, job, tenant)
      save_job(ref, job)
      free = free - 1
    end
  end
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
  end
  local was_active = job.place == 'ticketed' or job.place == 'held'
  if was_active and not job.session then deactivate(tenant) end
  job.place = nil
  job.holder = nil
end
