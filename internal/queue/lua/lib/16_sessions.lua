-- A session is bound to a worker's id, so it outlives an incarnation. It has two
-- clocks: session.expires is the end of its TTL, and session.idles is when it will
-- have been without a job for session.idle. The first job in its line has the turn.

local function load_session(ref)
  local packed = call('HGET', keys.Session(ref), 'meta')
  if not packed then return nil end
  local session = cmsgpack.unpack(packed)
  if session.v > FORMAT then refuse_newer('session', ref, session.v) end
  return session
end

local function state_of(session)
  if session.ended then return session.ended end
  if session.paused then return 'paused' end
  if session.parked then return 'parked' end
  return 'active'
end

-- session_reply returns the reply that Go decodes as a SessionRecord.
local function session_reply(ref, session)
  local fields = call('HMGET', keys.Session(ref), 'meta', 'head', 'spec', 'cause')
  fields[5] = call('HGET', keys.Incarnations, session.worker)
  return {'ok', ref, fields}
end

-- save_session also sets the session's one timer, which replaces any before it, and
-- adds an event if its state has changed. Its start is announced when that is over.
local function save_session(ref, session, reason)
  local state = state_of(session)
  if state ~= session.state and (session.ended or not session.starting) then
    session.state = state
    session.reason = reason
    local number = call('INCR', keys.Sequence)
    call('ZADD', keys.SessionEvents, number, table.concat({format_int(number), ref, state, reason}, ' '))
  end

  local next_timer = math.min(session.expires or math.huge, session.idles or math.huge)
  if session.ended or next_timer == math.huge then
    call('ZREM', keys.SessionTimers, ref)
  else
    call('ZADD', keys.SessionTimers, next_timer, ref)
  end

  local tenant = split_ref(ref)
  if session.ended then
    call('ZREM', keys.LiveSessions(tenant), ref)
  else
    local parked_at = session.parked and call('ZSCORE', keys.ParkedSessions(session.group), ref)
    call('ZADD', keys.LiveSessions(tenant), parked_at or '+inf', ref)
  end
  call('HSET', keys.Session(ref), 'meta', cmsgpack.pack(session))
end

-- notify_worker makes the next heartbeat tell the worker that the session has changed.
local function notify_worker(ref, session) call('SADD', keys.ChangedSessions(session.worker), ref) end

local function has_open_jobs(ref) return call('EXISTS', keys.SessionOpenJobs(ref)) == 1 end

-- reset_idle_clock starts the idle clock anew, or stops it while it must not run.
local function reset_idle_clock(ref, session)
  if not session.idle or session.starting or session.paused or has_open_jobs(ref) then
    session.idles = nil
  else
    session.idles = now + session.idle
  end
end

local function pause_session(ref, session)
  if not session.paused then notify_worker(ref, session) end
  session.paused = true
  reset_idle_clock(ref, session)
end

local function resume_session(ref, session)
  if session.paused then notify_worker(ref, session) end
  session.paused = nil
  reset_idle_clock(ref, session)
end

local function unpark_session(ref, session)
  if session.parked then call('ZREM', keys.ParkedSessions(session.group), ref) end
  session.parked = nil
end

-- end_session ends and saves a session. It returns the number of its open jobs, which
-- flush_deferred will go through.
local function end_session(ref, session, reason)
  local tenant = split_ref(ref)
  local lost = reason == 'worker_lost' or reason == 'sandbox_lost'
  session.ended = lost and 'lost' or 'ended'
  session.finished = now
  session.starting, session.paused, session.idles = nil, nil, nil
  unpark_session(ref, session)
  add_session_time(tenant)
  if call('ZCARD', keys.LiveSessions(tenant)) == 1 then call('HDEL', keys.SessionTimeCounted, tenant) end
  -- Sessions of format 1 were not counted.
  if session.counted then increment_later(keys.SessionsByTenant(session.group), tenant, -1) end
  call('SREM', keys.HostedSessions(session.worker), ref)
  if call('EXISTS', keys.HostedSessions(session.worker)) == 0 then
    call('SREM', keys.Lanes, session_lane(session.worker))
    call('ZREM', keys.AbsentWorkers, session.worker)
  end
  call('ZADD', keys.EndedSessions, now, ref)
  release_blobs(tenant, session.blob)
  count_revision_user(session.revision, -1)
  notify_worker(ref, session)
  save_session(ref, session, reason)
  deferred.dirty_sessions[ref] = true
  return call('ZCARD', keys.SessionOpenJobs(ref))
end

-- current_session is load_session, but does not wait for upkeep to apply the TTL.
local function current_session(ref)
  local session = load_session(ref)
  if session and not session.ended and session.expires and session.expires <= now then end_session(ref, session, 'ttl') end
  return session
end

-- fail_waiting_jobs ends the queued jobs of a session that is over.
local function fail_waiting_jobs(ref, code)
  local tenant = split_ref(ref)
  for _, id in ipairs(call('ZRANGE', keys.SessionOpenJobs(ref), 0, -1)) do
    local job_ref = tenant .. ':' .. id
    local job = load_job(job_ref)
    if job.status == 'queued' then finalize(job_ref, job, {status = 'error', code = code}) end
  end
end

-- advance_session gives a ticket to the job whose turn it is, and starts the idle
-- clock once no job is left.
local function advance_session(ref)
  local session = load_session(ref)
  if not session or session.ended then
    fail_waiting_jobs(ref, 'session_' .. (session and session.ended or 'ended'))
    return
  end
  local first = call('ZRANGE', keys.SessionLine(ref), 0, 0)[1]
  if first then
    local tenant = split_ref(ref)
    local job_ref = tenant .. ':' .. first
    local job = load_job(job_ref)
    if job.place == 'line' and not session.starting then
      job.place = 'ticketed'
      issue_ticket(job_ref, job)
      save_job(job_ref, job)
    end
  end
  if session.idle and not session.idles and not has_open_jobs(ref) then
    reset_idle_clock(ref, session)
    save_session(ref, session)
  end
end
