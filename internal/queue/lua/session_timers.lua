-- Fires the timers of sessions, and finds workers for the hibernated ones that have jobs. Returns 1 if
-- there may be more to do, and the incarnations that have news.

-- A wake may look at many parked sessions, so one script tries fewer of them than STEP.
local WAKES_AT_ONCE = 20
local WAKE_RETRY = SECOND / 5

local function act_on_idleness(ref, session)
  session.idles = nil
  if session.on_idle == 'pause' then
    pause_session(ref, session)
  elseif (session.retry_at or 0) > now then
    session.idles = session.retry_at
  else
    ask_to_hibernate(ref, session, 'idle')
  end
end

-- fire_timer returns the number of jobs that it has made work for.
local function fire_timer(ref, session)
  if session.ended then return call('ZCARD', keys.SessionOpenJobs(ref)) end
  if session.idles and session.idles <= now then
    if session.on_idle == 'kill' then return end_session(ref, session, 'idle') end
    act_on_idleness(ref, session)
  elseif session.starting or has_foreground_jobs(ref) then
    session.used = now
  else
    ask_to_hibernate(ref, session, 'unused')
  end
  save_session(ref, session, 'idle')
  return 0
end

local function main()
  local incarnations = {}
  local function tell(worker) incarnations[#incarnations + 1] = incarnation_of(worker) or nil end

  local refs = due_members(keys.SessionTimers, now)
  local jobs_touched = 0
  for _, ref in ipairs(refs) do
    local session = current_session(ref)
    jobs_touched = jobs_touched + fire_timer(ref, session)
    tell(session.worker)
    if jobs_touched >= STEP then break end
  end

  local waking = call('ZRANGEBYSCORE', keys.WakingSessions, '-inf', now, 'LIMIT', 0, WAKES_AT_ONCE)
  local woken = 0
  for place, ref in ipairs(waking) do
    local session = load_session(ref)
    if wake_session(ref, session, 'used') then
      call('ZADD', keys.WakingSessions, now + WAKE_RETRY + place, ref)
    else
      woken = woken + 1
    end
    save_session(ref, session)
    tell(session.worker or session.making_room)
  end
  local more = math.max(#refs, jobs_touched) >= STEP or woken == WAKES_AT_ONCE
  return {more and 1 or 0, incarnations}
end
