-- Pauses a session that has started and has no foreground job. A hibernated one stays as it is.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended and not session.hibernated then
    if session.starting or has_foreground_jobs(ref) then return {'busy'} end
    pause_session(ref, session)
    save_session(ref, session, 'requested')
  end
  return session_reply(ref, session)
end
