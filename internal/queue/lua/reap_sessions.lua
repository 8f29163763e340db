-- Fires the timers of sessions. A session has one timer, and none for idleness
-- while it has a job, so what is due here is due now. Returns 1 if there may be
-- more to do.
local refs, touched = due('sandq:session-timers', now), 0
for _, ref in ipairs(refs) do
  local s = load_session(ref)
  if s.expires and s.expires <= now then
    touched = touched + end_session(ref, s, 'ttl')
  elseif s.on_idle == 'kill' then
    end_session(ref, s, 'idle')
  else
    set_paused(ref, s, true)
    save_session(ref, s, 'idle')
  end
  if touched >= STEP then break end
end
return reply(math.max(#refs, touched) >= STEP and 1 or 0)
