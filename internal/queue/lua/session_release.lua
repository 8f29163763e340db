-- Parks a live session, so that it may be evicted.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended and not session.parked then
    park_session(ref, session)
    save_session(ref, session, 'released')
  end
  return session_reply(ref, session)
end
