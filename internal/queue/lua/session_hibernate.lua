-- Asks a session's worker to hibernate it. For a drain, the worker is named, and the session's foreground
-- jobs are awaited or, with cancel_jobs, canceled. For any other reason it may have none.
local function cancel_running_jobs(ref)
  for _, id in ipairs(call('ZRANGE', keys.SessionOpenJobs(ref), 0, -1)) do
    local job_ref = tenant_of(ref) .. ':' .. id
    local job = load_job(job_ref)
    if job.status == 'running' then cancel_job(job_ref, job) end
  end
end

local function main(ref, reason, worker, cancel_jobs)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  local is_there = session.worker and not session.ended and (reason ~= 'drained' or session.worker == worker)
  if is_there then
    if reason ~= 'drained' and has_foreground_jobs(ref) then return {'busy'} end
    if cancel_jobs == '1' then cancel_running_jobs(ref) end
    call('HDEL', keys.Session(ref), 'failure')
    ask_to_hibernate(ref, session, reason)
    save_session(ref, session)
  end
  return session_reply(ref, session)
end
