-- When the jobs of a session get their tickets.

-- fail_waiting_jobs gives an ending to each queued job of a session.
local function fail_waiting_jobs(ref, ending)
  local tenant = split_ref(ref)
  for _, id in ipairs(call('ZRANGE', keys.SessionOpenJobs(ref), 0, -1)) do
    local job_ref = tenant .. ':' .. id
    local job = load_job(job_ref)
    if job.status == 'queued' then finalize(job_ref, job, ending) end
  end
end

local function ticket_if_waiting(job_ref, worker)
  local job = load_job(job_ref)
  if job.place ~= 'line' then return end
  job.place = 'ticketed'
  job.lane = session_lane(worker)
  issue_ticket(job_ref, job)
  save_job(job_ref, job)
end

-- issue_session_tickets serves the first job in a session's line, and all its parallel ones.
local function issue_session_tickets(ref, session)
  local tenant = split_ref(ref)
  local first = call('ZRANGE', keys.SessionLine(ref), 0, 0)[1]
  if first then ticket_if_waiting(tenant .. ':' .. first, session.worker) end
  for _, id in ipairs(call('ZRANGEBYSCORE', keys.SessionParallel(ref), 0, 0)) do
    call('ZADD', keys.SessionParallel(ref), 1, id)
    ticket_if_waiting(tenant .. ':' .. id, session.worker)
  end
end

-- advance_session lets a session's jobs move on, and starts its idle clock once none is left.
-- used says that a foreground job has just ended.
local function advance_session(ref, used)
  local session = load_session(ref)
  if not session or session.ended then
    fail_waiting_jobs(ref, {status = 'error', code = 'session_' .. (session and session.ended or 'ended')})
    return
  end
  if not session.hibernated then
    if not session.starting and not session.leaving then issue_session_tickets(ref, session) end
  elseif has_foreground_jobs(ref) then
    call('ZADD', keys.WakingSessions, 'NX', now, ref)
  else
    call('ZREM', keys.WakingSessions, ref)
  end

  local is_asleep = session.hibernated or session.paused and session.on_idle ~= 'hibernate'
  local becomes_idle = session.idle and not session.idles and not is_asleep and not has_open_jobs(ref)
  if becomes_idle then reset_idle_clock(ref, session) end
  if used then session.used = now end
  if becomes_idle or used then save_session(ref, session) end
end
