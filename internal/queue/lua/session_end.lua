-- Ends a live session. The cause is empty unless it could not start.
local function main(ref, reason, cause)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    if cause ~= '' then call('HSET', keys.Session(ref), 'cause', cause) end
    end_session(ref, session, reason)
  end
  return session_reply(ref, session)
end
