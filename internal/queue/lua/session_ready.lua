-- Notes that a worker has made a session's sandbox, or has taken it over after a restart. Its jobs can then have their turns.
local function main(ref, worker, wakes, workdir)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if is_sandbox_of(session, worker, wakes) then
    if session.starting then
      session.starting = nil
      session.workdir = workdir
      session.state_reset = session.state_reset or session.wake_reason ~= nil or nil
      reset_idle_clock(ref, session)
    end
    local reason = session.wake_reason or 'created'
    session.clean, session.wake_reason, session.wake_failures, session.failed_on = nil, nil, nil, nil
    deferred.dirty_sessions[ref] = true
    save_session(ref, session, reason)
  end
  return session_reply(ref, session)
end
