-- Ends any pause of a live session, and starts its idle clock anew.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    resume_session(ref, session)
    save_session(ref, session, 'requested')
  end
  return session_reply(ref, session)
end
