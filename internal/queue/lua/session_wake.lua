-- Notes a caller, ends a pause, and gives a hibernated session a worker. If the reason is
-- "requested", it also starts the idle clock anew.
local function main(ref, reason)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if session.ended then return session_reply(ref, session) end
  use_session(ref, session)
  if reason == 'requested' then reset_idle_clock(ref, session) end
  local refusal = session.hibernated and wake_session(ref, session, reason)
  save_session(ref, session, reason)
  deferred.dirty_sessions[ref] = true
  return refusal or session_reply(ref, session)
end
