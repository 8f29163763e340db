-- Sets the clocks of a live session, from now. An empty argument changes nothing, and
-- a time of 0 stops its clock.
local function main(ref, ttl_us, idle_us, on_idle)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not session.ended then
    if ttl_us ~= '' then session.expires = ttl_us ~= '0' and now + tonumber(ttl_us) or nil end
    if on_idle ~= '' then session.on_idle = on_idle end
    if idle_us ~= '' then
      session.idle = idle_us ~= '0' and tonumber(idle_us) or nil
      reset_idle_clock(ref, session)
    end
    save_session(ref, session, session.reason)
  end
  return session_reply(ref, session)
end
