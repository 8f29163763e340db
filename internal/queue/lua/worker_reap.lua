-- Declares silent workers dead, and deals with their jobs and sessions. Returns 1 if
-- there may be more to do, and the ids of the workers.

-- watched_for notes this pass, and returns for how long passes have come without a gap.
-- A gap may be an outage of Redis, during which no worker could be heard.
local function watched_for(expiry)
  local last_pass, since = unpack(call('HMGET', keys.WorkerWatch, 'last', 'since'))
  local gap = now - (tonumber(last_pass) or 0)
  since = tonumber(since)
  if gap > expiry / 2 or gap < 0 then since = now end
  if gap > expiry / 8 or gap < 0 then call('HSET', keys.WorkerWatch, 'last', now, 'since', since) end
  return now - since
end

-- lose_sessions ends or hibernates some sessions of a worker that has stayed away.
local function lose_sessions(worker)
  local jobs_touched = 0
  for _, ref in ipairs(call('SRANDMEMBER', keys.HostedSessions(worker), STEP)) do
    jobs_touched = jobs_touched + lose_session(ref, load_session(ref), 'worker_lost')
    if jobs_touched >= STEP then return end
  end
end

local function main(expiry_us, session_grace_us)
  local expiry = tonumber(expiry_us)
  local session_grace = tonumber(session_grace_us)
  -- After an outage, each worker gets a whole expiry to come back.
  local watched = watched_for(expiry)

  local silent = {}
  if watched >= expiry then
    for _, incarnation in ipairs(due_members(keys.Heartbeats, now - expiry)) do
      silent[#silent + 1] = call('HGET', keys.Worker(incarnation), 'id')
      fence(incarnation)
    end
  end

  local dead = call('SRANDMEMBER', keys.DeadIncarnations)
  if dead then
    recover_jobs(dead)
    return {1, silent}
  end
  local absent = watched >= session_grace and due_members(keys.AbsentWorkers, now - session_grace)[1]
  if absent then
    lose_sessions(absent)
    return {1, silent}
  end
  return {0, silent}
end
