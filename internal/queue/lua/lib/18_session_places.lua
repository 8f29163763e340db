-- Which worker a session gets, and which parked session hibernates to make room for it.

-- A tenant gets another place while it has fewer than this multiple of the places that are free.
local SESSION_RATIO = 4
-- Sessions pack onto a worker up to this many for each of its slots. Beyond that they spread out.
local PACKED_PER_SLOT = 16
-- For this many seconds a session that found no place counts as a need for more workers.
local REFUSAL_MEMORY = 60

-- session_hosts describes the workers that take sessions of a group, and also returns their free places.
local function session_hosts(group, tenant)
  local hosts, all_free = {}, 0
  for _, incarnation in ipairs(call('ZRANGE', keys.Heartbeats, 0, -1)) do
    local worker, its_group, places, slots, draining, faulty, full_for, crowded = unpack(call('HMGET', keys.Worker(incarnation),
      'id', 'group', 'max_sessions', 'slots', 'draining', 'sessions_full', 'full_for', 'crowded'))
    places = tonumber(places) or 0
    if its_group == group and draining ~= '1' and places > 0 then
      local hosted = call('SCARD', keys.HostedSessions(worker))
      local at_memory_share = string.find(' ' .. (full_for or '') .. ' ', ' ' .. tenant .. ' ', 1, true)
      local host = {worker = worker, hosted = hosted, places = places, faulty = faulty == '1', free = math.max(places - hosted, 0)}
      host.packs = crowded ~= '1' and hosted < PACKED_PER_SLOT * tonumber(slots)
      if host.faulty or at_memory_share then host.free = 0 end
      hosts[worker] = host
      all_free = all_free + host.free
    end
  end
  return hosts, all_free
end

-- is_better_host prefers the fullest worker that is not crowded, so that others stay empty and can go.
-- Among crowded ones it prefers the emptiest.
local function is_better_host(a, b, failed_on)
  if a.worker == failed_on or b.worker == failed_on then return b.worker == failed_on end
  if a.packs ~= b.packs then return a.packs end
  local lead = a.packs and a.hosted - b.hosted or a.free / a.places - b.free / b.places
  return lead > 0 or lead == 0 and a.worker < b.worker
end

local function best_host(hosts, failed_on)
  local best
  for _, host in pairs(hosts) do
    if host.free > 0 and (not best or is_better_host(host, best, failed_on)) then best = host end
  end
  return best.worker
end

local function parked_sessions_of(tenant) return call('ZRANGEBYSCORE', keys.LiveSessions(tenant), '-inf', '(+inf', 'LIMIT', 0, STEP) end

-- evict_one has the first suitable one of some parked sessions hibernate. If none is left, it settles for
-- one that is hibernating already. It returns the refusal that tells the caller to wait for that, or nil.
local function evict_one(parked, is_useful_worker)
  local under_way
  for _, ref in ipairs(parked) do
    local session = load_session(ref)
    if is_useful_worker(session.worker) then
      if session.leaving then
        under_way = under_way or {'evicting', ref, session.worker}
      elseif not session.starting and (session.retry_at or 0) <= now and not has_foreground_jobs(ref) then
        ask_to_hibernate(ref, session, 'evicted')
        save_session(ref, session)
        return {'evicting', ref, session.worker}
      end
    end
  end
  return under_way
end

-- find_place returns a worker for a session, or nil and a refusal. evicted and freed_on, unless nil, are a session that
-- was asked to make room for this one, and its worker. If it has left, its place is this session's, whatever its tenant's share.
local function find_place(tenant, session, evicted, freed_on)
  local quota = share_of(tenant).max_sessions
  if quota and call('ZCARD', keys.LiveSessions(tenant)) >= quota then
    return nil, evict_one(parked_sessions_of(tenant), incarnation_of) or quota_refusal(tenant, 'max_sessions')
  end

  local hosts, all_free = session_hosts(session.group, tenant)
  local own = tonumber(call('HGET', keys.SessionsByTenant(session.group), tenant)) or 0
  if own < SESSION_RATIO * all_free then return best_host(hosts, session.failed_on) end
  local freed = freed_on and hosts[freed_on]
  local has_left = freed and call('SISMEMBER', keys.HostedSessions(freed_on), evicted) == 0
  if has_left and not freed.faulty and freed.hosted < freed.places then return freed_on end

  -- While there is room for others, a tenant that has its share evicts only its own sessions.
  local parked = all_free > 0 and parked_sessions_of(tenant) or call('ZRANGE', keys.ParkedSessions(session.group), 0, STEP - 1)
  local evicting = evict_one(parked, function(worker) return hosts[worker] and not hosts[worker].faulty end)
  if evicting then return nil, evicting end
  call('SET', keys.SessionRefused(session.group), 1, 'EX', REFUSAL_MEMORY)
  if all_free > 0 then return nil, {'session share'} end
  return nil, {next(hosts) and 'full' or 'unserved'}
end

-- count_session is not deferred, because one script may find places for several sessions.
local function count_session(group, tenant, change)
  if call('HINCRBY', keys.SessionsByTenant(group), tenant, change) == 0 then call('HDEL', keys.SessionsByTenant(group), tenant) end
end

-- occupy_place puts a session on a worker, which then makes its sandbox. The caller saves the session.
local function occupy_place(ref, session, worker)
  local tenant = split_ref(ref)
  session.worker = worker
  session.starting = true
  session.idles = nil
  session.counted = true
  count_session(session.group, tenant, 1)
  add_session_time(tenant)
  call('SADD', keys.HostedSessions(worker), ref)
  call('SADD', keys.Lanes, session_lane(worker))
  if session.parked then park_session(ref, session) end
  notify_worker(ref, session)
end

-- leave_worker undoes occupy_place, and takes back the session's jobs that the worker has not started.
-- Those that run are for the worker to finish, unless it is away.
local function leave_worker(ref, session)
  local tenant, worker = tenant_of(ref), session.worker
  session.starting, session.paused, session.leaving, session.retry_at = nil, nil, nil, nil
  add_session_time(tenant)
  call('ZREM', keys.LiveSessions(tenant), ref)
  if call('EXISTS', keys.LiveSessions(tenant)) == 0 then call('HDEL', keys.SessionTimeCounted, tenant) end
  -- Sessions of format 1 were not counted.
  if session.counted then count_session(session.group, tenant, -1) end
  call('ZREM', keys.ParkedSessions(session.group), ref)
  call('SREM', keys.ChangedSessions(worker), ref)
  call('SREM', keys.HostedSessions(worker), ref)
  if call('EXISTS', keys.HostedSessions(worker)) == 0 then
    call('SREM', keys.Lanes, session_lane(worker))
    call('ZREM', keys.AbsentWorkers, worker)
  end

  for _, id in ipairs(call('ZRANGE', keys.SessionOpenJobs(ref), 0, -1)) do
    local job_ref = tenant .. ':' .. id
    local job = load_job(job_ref)
    if job.holder == interim_holder(worker) then
      lose_attempt(job_ref, job, nil, 'worker_lost')
    elseif job.status == 'queued' and (job.place == 'ticketed' or job.place == 'held') then
      requeue(job_ref, job, 0)
    end
  end
  deferred.dirty_sessions[ref] = true
end
