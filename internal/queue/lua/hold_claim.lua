-- Grants the one right to start a job. Returns the attempt's number, or 0 to refuse.
-- If it is given a ticket's number and an incarnation, it first takes the job.

-- begin_in_session holds no slot for the job. If it is the first since a wake, it marks it.
local function begin_in_session(ref, job)
  local session = load_session(job.session)
  if session.state_reset then
    job.state_reset = true
    session.state_reset = nil
    save_session(job.session, session)
  end
  if job.background then
    -- The session's next job need not wait for it.
    local _, id = split_ref(ref)
    call('ZREM', session_line_of(job), id)
    deferred.dirty_sessions[job.session] = true
  end
end

local function main(ref, token, slots, ticket_number, incarnation)
  local job
  if ticket_number then
    job = take_job(ref, ticket_number, incarnation, token)
  else
    job = load_held_job(ref, token)
  end
  if not job or not is_alive(job.holder) then return 0 end
  if end_if_unstartable(ref, job) then return 0 end
  -- The job is already running under this token: its holder did not get the first reply.
  if job.status ~= 'queued' then return job.attempts end

  set_status(job, 'running')
  job.attempts = job.attempts + 1
  job.started = now
  job.worker = call('HGET', keys.Worker(job.holder), 'id')
  uncount(tenant_of(ref), job)
  if job.session then
    begin_in_session(ref, job)
  else
    count_run(tenant_of(ref), job, math.max(tonumber(slots), 1))
  end
  if job.deadline then call('ZREM', keys.Deadlines, ref) end
  save_job(ref, job)
  return job.attempts
end
