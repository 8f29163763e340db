-- Ends a session's start, so that its jobs can have their turns.
local function main(ref, workdir)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if session.starting then
    session.starting = nil
    session.workdir = workdir
    deferred.dirty_sessions[ref] = true
    save_session(ref, session, 'created')
  end
  return session_reply(ref, session)
end
