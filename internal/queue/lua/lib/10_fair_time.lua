-- Tenants share a group of workers by the time for which their jobs hold its slots.
--
-- Each tenant has an account in each group, and the one with the lowest score is served next:
--
--   used      the slot-seconds that it has had, divided by its weight
--   running   the slots that its jobs hold now. They add to used all the time
--   ticketed  its jobs that have a ticket
--   held      its jobs that a worker has taken, and not yet started
--   estimate  how many seconds its jobs have taken lately
--   updated   when used was brought up to date
--   ended     when one of its jobs last ended, or the first began to run
--   taken     when a worker last took one of its jobs
--   reserved  whether a slot is being kept for its next job
--
-- The group's own record, under the name "*", has:
--
--   floor   the highest used that any tenant had when it was served. A tenant that has been away starts there
--   busy    the sum of all running and ticketed
--   recent  the last tenant with brief jobs that was served

-- These three are in seconds. A tenant whose jobs take LONG_JOB or more has long jobs.
local FIRST_ESTIMATE = 0.5
local MIN_JOB = 0.001
local LONG_JOB = 1
-- A ticket that a worker takes and does not start costs this many slot-seconds. Otherwise a backlog that cannot start would get every ticket.
local WASTED_TICKET = 0.02
-- A slot is kept for this many seconds between two jobs of a tenant.
local KEEP_SLOT = 0.25
-- A tenant's used is at most this many seconds, times the group's slots, above the floor. So one that
-- had the group to itself does not wait for long when others come.
local MAX_LEAD = 60
-- A tenant's high jobs go first until it has used this many seconds, times the group's slots, more than another.
local HIGH_LEAD = 5
-- A tenant that keeps sending jobs, but has no backlog, may stay this many slot-seconds behind the floor.
local MAX_CREDIT = 15

local function group_slots(group) return tonumber(call('HGET', keys.Slots, group)) or 0 end

-- account_cache has the accounts that this script has read, by group and tenant.
local account_cache = {}

local function group_record(group)
  if not account_cache[group] then
    local packed = call('HGET', keys.TimeAccounts(group), '*')
    account_cache[group] = {['*'] = packed and cmsgpack.unpack(packed) or {floor = 0, busy = 0, is_new = true}}
  end
  return account_cache[group]['*']
end

local function is_idle(account) return account.running + account.ticketed + account.held == 0 end

-- account_of returns a tenant's account as it stands now. Whoever changes it calls save_account.
local function account_of(group, tenant)
  local floor = group_record(group).floor
  local account = account_cache[group][tenant]
  if account then return account end
  local packed = call('HGET', keys.TimeAccounts(group), tenant)
  account = packed and cmsgpack.unpack(packed) or {used = floor, running = 0, ticketed = 0, held = 0, updated = now, ended = now}
  account_cache[group][tenant] = account

  local weight = share_of(tenant).weight
  local elapsed = math.max(now - account.updated, 0) / SECOND
  local slot_seconds = account.running * elapsed
  if account.reserved and is_idle(account) then slot_seconds = math.min(elapsed, KEEP_SLOT) end
  account.used = account.used + slot_seconds / weight
  account.updated = now
  if account.used > floor + MAX_LEAD / weight then -- this test only saves reading the slots
    account.used = math.min(account.used, floor + MAX_LEAD * math.max(group_slots(group), 1) / weight)
  end
  return account
end

local function save_account(group, tenant)
  local record = group_record(group)
  if record.is_new then call('SADD', keys.TimedGroups, group) end
  record.is_new = nil
  deferred.dirty_accounts[group] = deferred.dirty_accounts[group] or {['*'] = record}
  deferred.dirty_accounts[group][tenant] = account_of(group, tenant)
end

-- job_seconds returns how long a tenant's next job is likely to take.
local function job_seconds(account)
  local estimate = account.estimate or FIRST_ESTIMATE
  if account.running == 0 then return estimate end
  return math.max(estimate, (now - account.ended) / SECOND)
end

local function has_long_jobs(account) return job_seconds(account) >= LONG_JOB end

-- score_of also counts what the tenant's present jobs are likely to use. Otherwise a tenant with
-- long jobs would get every slot before the first of them had cost it anything.
local function score_of(group, tenant)
  local account = account_of(group, tenant)
  return account.used + (account.running + account.ticketed + account.held) * job_seconds(account) / share_of(tenant).weight
end

-- is_away says whether a tenant has had no use for a slot lately. It is false between two jobs of a caller
-- who waits for each result, and true while all of a tenant's jobs wait for an image.
local function is_away(account)
  local last_seen = math.max(account.estimate and account.ended or 0, account.taken or 0)
  return account.running + account.ticketed == 0 and now - last_seen > KEEP_SLOT * SECOND
end

-- limit_credit keeps a tenant from saving up time by staying away, or by wanting less than its share.
local function limit_credit(group, tenant)
  local account = account_of(group, tenant)
  local credit = is_away(account) and 0 or MAX_CREDIT / share_of(tenant).weight
  account.used = math.max(account.used, group_record(group).floor - credit)
  save_account(group, tenant)
end

local function charge_seconds(group, tenant, seconds)
  local account = account_of(group, tenant)
  account.used = account.used + seconds / share_of(tenant).weight
  save_account(group, tenant)
end

-- count_ticket adds a job that gets a ticket to its tenant's account.
local function count_ticket(tenant, job)
  local group = group_of(job.lane)
  local record, account = group_record(group), account_of(group, tenant)
  record.floor = math.max(record.floor, account.used)
  record.busy = record.busy + 1
  if not has_long_jobs(account) then record.recent = tenant end
  account.ticketed = account.ticketed + 1
  account.reserved = nil
  job.counted = 'ticketed'
  save_account(group, tenant)
end

-- count_hold adds a job that a worker has taken. It may wait long for an image, so the group is no busier for it.
local function count_hold(tenant, job)
  local account = account_of(group_of(job.lane), tenant)
  account.held = account.held + 1
  account.taken = now
  job.counted = 'held'
  save_account(group_of(job.lane), tenant)
end

-- count_run adds a job that starts on some slots.
local function count_run(tenant, job, slots)
  local group = group_of(job.lane)
  local record, account = group_record(group), account_of(group, tenant)
  if account.running == 0 then account.ended = now end
  record.busy = record.busy + slots
  account.running = account.running + slots
  job.counted, job.slots = 'running', slots
  save_account(group, tenant)
end

-- uncount undoes count_ticket, count_hold or count_run, if the job has had one.
local function uncount(tenant, job)
  if not job.counted then return end
  local group = job.group or group_of(job.lane)
  local record, account = group_record(group), account_of(group, tenant)
  local lanes = {group .. '.high', group .. '.normal'}
  if job.counted == 'ticketed' then
    record.busy = record.busy - 1
    account.ticketed = account.ticketed - 1
  elseif job.counted == 'held' then
    account.held = account.held - 1
  else
    local seconds = math.max((now - job.started) / SECOND, MIN_JOB)
    record.busy = record.busy - job.slots
    account.running = account.running - job.slots
    charge_seconds(group, tenant, MIN_JOB)
    account.estimate = ((account.estimate or seconds) * 7 + seconds) / 8
    account.ended = now
    -- A score that has fallen must be written, since first_in_turn only corrects scores that are too low.
    for _, lane in ipairs(lanes) do
      call('ZADD', keys.TenantTurns(lane), 'XX', score_of(group, tenant), tenant)
      if seconds >= LONG_JOB then deferred.dirty_lanes[lane] = true end
    end
  end
  job.counted, job.slots = nil, nil
  save_account(group, tenant)
end

-- first_in_turn returns the tenant of a lane that has the lowest score, and that score.
local function first_in_turn(lane)
  local turns = keys.TenantTurns(lane)
  local tenant, score
  for _ = 1, STEP do
    local lowest = call('ZRANGE', turns, '0', '1', 'WITHSCORES')
    tenant = lowest[1]
    if not tenant then return nil end
    score = score_of(group_of(lane), tenant)
    if not lowest[3] or score <= tonumber(lowest[4]) then break end
    call('ZADD', turns, score, tenant)
  end
  return tenant, score
end

-- score_limit returns the highest score that may get a ticket in a lane, given who waits in the
-- group's other lane. So no tenant gains a larger share by calling all its jobs high.
local function score_limit(lane)
  local _, lowest = first_in_turn(other_lane(lane))
  if not lowest then return math.huge end
  if is_high(lane) then return lowest + HIGH_LEAD * group_slots(group_of(lane)) end
  return lowest
end

-- keep_last_slot says whether a long job must leave the group's last slot to a tenant that is
-- behind, and is likely to send its next brief job in a moment. A caller who waits for each
-- result would otherwise lose the slot between any two of its jobs. The tenant for which the
-- slot is kept is charged for the idle time.
local function keep_last_slot(group, tenant, score)
  local record = group_record(group)
  if not record.recent or record.recent == tenant or not has_long_jobs(account_of(group, tenant)) then return false end
  local recent = account_of(group, record.recent)
  if is_away(recent) or has_long_jobs(recent) or score_of(group, record.recent) >= score then return false end
  -- The long tenant's own held jobs count here. If they wait for long, they hold back only that tenant.
  local busy_with_others = record.busy + account_of(group, tenant).held - recent.running - recent.ticketed
  if busy_with_others < group_slots(group) - 1 then return false end
  recent.reserved = true
  save_account(group, record.recent)
  return true
end
