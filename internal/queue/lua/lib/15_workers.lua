-- An incarnation is one registration of a worker. It can hold jobs only while it is alive.

local function is_alive(incarnation) return call('ZSCORE', keys.Heartbeats, incarnation) end

-- offer_slots sets how many of a worker's slots count towards its group's tickets.
-- low_disk is 1 or 0.
local function offer_slots(incarnation, slots, low_disk)
  local before = call('HMGET', keys.Worker(incarnation), 'group', 'offered', 'low_disk')
  local group = before[1]
  local old_slots = tonumber(before[2]) or 0
  local old_low_disk = tonumber(before[3]) or 0
  call('HSET', keys.Worker(incarnation), 'offered', slots, 'low_disk', low_disk)
  increment_later(keys.LowDiskSlots, group, slots * low_disk - old_slots * old_low_disk)
  local total = call('HINCRBY', keys.Slots, group, slots - old_slots)
  if total == 0 then call('HDEL', keys.Slots, group) end
  deferred.dirty_lanes[group .. '.high'] = true
  deferred.dirty_lanes[group .. '.normal'] = true
end

-- fence declares an incarnation dead. Its jobs are left to recover_jobs.
local function fence(incarnation)
  local was_alive = call('ZREM', keys.Heartbeats, incarnation) == 1
  if not was_alive then return end
  offer_slots(incarnation, 0, 0)
  local worker = call('HGET', keys.Worker(incarnation), 'id')
  if call('HGET', keys.Incarnations, worker) == incarnation then call('HDEL', keys.Incarnations, worker) end
  if call('EXISTS', keys.HostedSessions(worker)) == 1 then call('ZADD', keys.AbsentWorkers, now, worker) end
  call('EXPIRE', keys.Drain(worker), 24 * 60 * 60)
  call('DEL', keys.Worker(incarnation))
  call('SADD', keys.DeadIncarnations, incarnation)
end

-- recover_jobs ends or requeues up to STEP jobs of a dead incarnation.
local function recover_jobs(incarnation)
  local refs = call('SRANDMEMBER', keys.Held(incarnation), STEP)
  for _, ref in ipairs(refs) do
    local job = load_job(ref)
    if job.status == 'running' then
      lose_attempt(ref, job, nil, 'worker_lost')
    else
      requeue(ref, job, 0)
    end
  end
  if #refs < STEP then call('SREM', keys.DeadIncarnations, incarnation) end
end

-- While a worker restarts, this holder stands in for its next incarnation, and has its background jobs.
local function interim_holder(worker) return '@' .. worker end

-- change_holder hands a running job on, with any request to cancel it.
local function change_holder(ref, job, holder)
  call('SMOVE', keys.Held(job.holder), keys.Held(holder), ref)
  if job.cancel then call('SMOVE', keys.Cancels(job.holder), keys.Cancels(holder), ref) end
  job.holder = holder
  save_job(ref, job)
end

-- take_job returns the job of a ticket, now held by the token, or nil if the ticket
-- is stale. The caller saves the job.
local function take_job(ref, ticket_number, incarnation, token)
  local job = load_job(ref)
  if not job then return nil end
  -- A take may be repeated.
  if job.place == 'held' and job.token == token then return job end
  if job.ticket ~= tonumber(ticket_number) or not is_alive(incarnation) then return nil end
  if end_if_unstartable(ref, job) then return nil end
  void_ticket(ref, job)
  deferred.dirty_lanes[job.lane] = true
  if not job.session then count_hold(tenant_of(ref), job) end
  job.place = 'held'
  job.holder = incarnation
  job.token = token
  call('SADD', keys.Held(incarnation), ref)
  return job
end
