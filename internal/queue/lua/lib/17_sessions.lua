-- A session's record and its clocks. The record is the field "meta" of a hash, and has these among others:
--
--   worker      the id of its worker, which outlives an incarnation. A hibernated session has none
--   wakes       how often it has been woken. Each wake has a sandbox of its own
--   starting    its worker is still making that sandbox
--   leaving     the reason for which its worker is to hibernate it
--   hibernated  since when it has been hibernated
--   blob        the digest of its saved files. They are from the time "saved"
--   clean       nothing has been confirmed to a caller since that save, so it can hibernate without its worker
--   keep        how long it stays hibernated before it is deleted, if it has no TTL
--   retry_at    before this time it is not hibernated unasked, because a save has just failed
--
-- It has up to three deadlines. "idles" is when it will have been without a job for "idle". "expires" is the
-- end of its TTL. A session without a TTL has "hibernate_after" and "keep", which count from "used".

local function load_session(ref)
  local packed = call('HGET', keys.Session(ref), 'meta')
  if not packed then return nil end
  local session = cmsgpack.unpack(packed)
  if session.v > FORMAT then refuse_newer('session', ref, session.v) end
  return session
end

local function state_of(session)
  if session.ended then return session.ended end
  if session.hibernated then return 'hibernated' end
  if session.paused then return 'paused' end
  if session.parked then return 'parked' end
  return 'active'
end

local function incarnation_of(worker) return worker and call('HGET', keys.Incarnations, worker) or false end

-- session_reply returns the reply that Go decodes as a SessionRecord.
local function session_reply(ref, session)
  local fields = call('HMGET', keys.Session(ref), 'meta', 'head', 'spec', 'cause', 'failure')
  fields[6] = incarnation_of(session.worker)
  fields[7] = incarnation_of(session.making_room)
  fields[8] = tostring(share_of(tenant_of(ref)).weight)
  return {'ok', ref, fields}
end

local function has_open_jobs(ref) return call('EXISTS', keys.SessionOpenJobs(ref)) == 1 end

-- has_foreground_jobs also counts a background job that has not started.
local function has_foreground_jobs(ref) return call('EXISTS', keys.SessionLine(ref), keys.SessionParallel(ref)) > 0 end

-- update_disuse_deadlines sets when a session without a TTL hibernates and expires.
local function update_disuse_deadlines(session)
  session.hibernates = nil
  if not session.hibernate_after then return end
  if session.hibernated then
    session.expires = math.max(session.hibernated, session.used) + session.keep
    return
  end
  session.expires = session.used + session.hibernate_after + session.keep
  if not session.leaving then session.hibernates = math.max(session.used + session.hibernate_after, session.retry_at or 0) end
end

-- save_session also sets the session's one timer, which replaces any before it, and
-- adds an event if its state has changed. A start or a wake is announced when it is over.
local function save_session(ref, session, reason)
  local state = state_of(session)
  if state ~= session.state and not session.starting then
    session.state = state
    session.reason = reason
    local number = call('INCR', keys.Sequence)
    call('ZADD', keys.SessionEvents, number, table.concat({format_int(number), ref, state, reason}, ' '))
  end

  update_disuse_deadlines(session)
  local next_timer = math.min(session.expires or math.huge, session.idles or math.huge, session.hibernates or math.huge)
  if session.ended or next_timer == math.huge then
    call('ZREM', keys.SessionTimers, ref)
  else
    call('ZADD', keys.SessionTimers, next_timer, ref)
  end

  if session.worker and not session.ended then
    local parked_at = session.parked and call('ZSCORE', keys.ParkedSessions(session.group), ref)
    call('ZADD', keys.LiveSessions(tenant_of(ref)), parked_at or '+inf', ref)
  end
  call('HSET', keys.Session(ref), 'meta', cmsgpack.pack(session))
end

-- notify_worker makes the next heartbeat tell the worker that the session has changed.
local function notify_worker(ref, session)
  if session.worker then call('SADD', keys.ChangedSessions(session.worker), ref) end
end

-- reset_idle_clock starts the idle clock anew, or stops it while there is nothing for it to do.
local function reset_idle_clock(ref, session)
  local already_done = session.on_idle == 'pause' and session.paused or session.on_idle ~= 'kill' and session.hibernated
  if not session.idle or session.starting or already_done or has_open_jobs(ref) then
    session.idles = nil
  else
    session.idles = now + session.idle
  end
end

-- set_clocks takes a table with ttl, idle and on_idle. What is absent stays, and a time of 0 stops its clock.
local function set_clocks(ref, session, clocks)
  if clocks.ttl then
    session.expires = clocks.ttl > 0 and now + clocks.ttl or nil
    session.hibernate_after = nil
  end
  if clocks.idle then session.idle = clocks.idle > 0 and clocks.idle or nil end
  session.on_idle = clocks.on_idle or session.on_idle
  -- A pause has stopped the clock that would kill the session. Only a new on_idle starts that again.
  local stopped_by_pause = session.paused and session.on_idle == 'kill' and not session.idles
  if clocks.on_idle or clocks.idle and not stopped_by_pause then reset_idle_clock(ref, session) end
end

local function pause_session(ref, session)
  if not session.paused then notify_worker(ref, session) end
  session.paused = true
  if session.on_idle ~= 'hibernate' then session.idles = nil end
end

-- park_session also sends a session that is parked already to the end of the line for eviction.
local function park_session(ref, session)
  session.parked = true
  if session.worker then call('ZADD', keys.ParkedSessions(session.group), now, ref) end
end

local function unpark_session(ref, session)
  if session.parked then call('ZREM', keys.ParkedSessions(session.group), ref) end
  session.parked = nil
end

-- use_session notes a caller. That ends a pause, and calls off any hibernation but that of a drain.
local function use_session(ref, session)
  session.used = now
  if session.leaving and session.leaving ~= 'drained' then
    session.leaving = nil
    notify_worker(ref, session)
    reset_idle_clock(ref, session)
    if session.parked then park_session(ref, session) end
  end
  if session.paused then
    session.paused = nil
    notify_worker(ref, session)
    reset_idle_clock(ref, session)
  end
end

-- ask_to_hibernate has the worker save the session's files. It then calls session_saved.lua or session_failed.lua.
local function ask_to_hibernate(ref, session, reason)
  if session.leaving ~= 'drained' then session.leaving = reason end
  notify_worker(ref, session)
end
