-- Notes a caller who leaves a live session in its state.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    session.used = now
    save_session(ref, session)
  end
  return session_reply(ref, session)
end
