-- Pauses a live session that has started and has no open job.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    if session.starting or has_open_jobs(ref) then return {'busy'} end
    pause_session(ref, session)
    save_session(ref, session, 'requested')
  end
  return session_reply(ref, session)
end
