-- Returns a session. If a worker asks, that hears no more of it until its next change.
local function main(ref, worker)
  local session = current_session(ref)
  if worker ~= '' then call('SREM', keys.ChangedSessions(worker), ref) end
  if not session then return {'unknown'} end
  return session_reply(ref, session)
end
