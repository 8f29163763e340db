-- Fires the timers of sessions. A session has one timer, and none for idleness
-- while it has a job, so what is due here is due now. Returns 1 if there may be
-- more to do.
local function main()
  local refs = due_members(keys.SessionTimers, now)
  local jobs_touched = 0
  for _, ref in ipairs(refs) do
    local session = load_session(ref)
    if session.expires and session.expires <= now then
      jobs_touched = jobs_touched + end_session(ref, session, 'ttl')
    elseif session.on_idle == 'kill' then
      end_session(ref, session, 'idle')
    else
      pause_session(ref, session)
      save_session(ref, session, 'idle')
    end
    if jobs_touched >= STEP then break end
  end
  return math.max(#refs, jobs_touched) >= STEP and 1 or 0
end
