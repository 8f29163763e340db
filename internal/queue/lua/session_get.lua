-- Returns a session. If its own worker asks, that hears no more of it until its next change.
local function main(ref, by_worker)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if by_worker == '1' then call('SREM', keys.ChangedSessions(session.worker), ref) end
  return session_reply(ref, session)
end
