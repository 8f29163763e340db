-- Resumes a session that is paused, because it is about to be used.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if session.paused then
    resume_session(ref, session)
    save_session(ref, session, 'used')
  end
  return session_reply(ref, session)
end
