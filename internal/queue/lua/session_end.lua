-- Ends a session at its owner's wish. For one that was lost, it deletes the checkpoint.
local function main(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    end_session(ref, session, 'deleted')
  elseif session.checkpoint then
    forget_snapshot(tenant_of(ref) .. ':' .. session.checkpoint)
  end
  return session_reply(ref, session)
end
