-- Accepts a job, or returns the first one with its id.

-- join_session binds a new job to its session, and makes the session active. It returns a refusal, if any.
local function join_session(job, max_open_jobs)
  local ref = job.session
  local session = current_session(ref)
  if not session or session.ended then return 'over' end
  if call('ZCARD', keys.SessionOpenJobs(ref)) >= max_open_jobs then return 'busy' end
  unpark_session(ref, session)
  use_session(ref, session)
  -- If there is no room now, upkeep tries again.
  if session.hibernated and not call('ZSCORE', keys.WakingSessions, ref) then wake_session(ref, session, 'used') end
  session.idles = nil
  save_session(ref, session, 'used')
  job.group = session.group
  job.lane = session_lane(session.worker or '')
  job.flow = nil
end

-- meta is the state that scripts change, head what the job echoes, and spec what a worker runs.
local function main(ref, meta, head, spec, digests, max_session_jobs)
  local tenant = split_ref(ref)
  local job = cmsgpack.unpack(meta)

  local existing = load_job(ref)
  if existing then
    if existing.fingerprint ~= job.fingerprint then return {'conflict'} end
    return {'ok', job_reply(ref)}
  end
  local missing = missing_blob(tenant, digests)
  if missing then return {'missing', missing} end
  if queue_room(tenant) <= 0 then return quota_refusal(tenant, 'max_queued') end
  if job.session then
    local refusal = join_session(job, tonumber(max_session_jobs))
    if refusal then return {refusal} end
  end

  local stored_meta = accept_job(ref, job, head, spec, digests)
  return {'ok', {stored_meta, head}}
end
