-- Sets the clocks of a live session, from now.
local function main(ref, clocks)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    session.used = now
    set_clocks(ref, session, cmsgpack.unpack(clocks))
    save_session(ref, session)
  end
  return session_reply(ref, session)
end
