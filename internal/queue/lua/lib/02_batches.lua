-- A batch is "<tenant>:<id>". Its hash has its state and its rows' count by
-- status. A row's name is "<line>" or "<line>-<retry>", and the ref of its job is
-- the batch's stem followed by that name. Three more keys list names:
--
--   lines      the latest of each row, by line
--   results    every one that is final, in the order of its end
--   retryable  the latest ones that ended lost, error or expired, or without their output

local function batch_key(batch, part) return 'sandq:batch:' .. batch .. (part and ':' .. part or '') end

local function row_name(job) return whole(job.line) .. (job.retry and '-' .. job.retry or '') end

local function batch_refusal(batch)
  local version, expired = unpack(call('HMGET', batch_key(batch), 'v', 'expired'))
  if not version then return 'unknown' end
  if tonumber(version) > FORMAT then
    error('batch ' .. batch .. ' has format version ' .. version .. ', which is newer than this release: upgrade sandq')
  end
  return expired and 'expired'
end

-- changed holds the batches that may have begun or ceased to rest.
local changed = {}

-- settle notes since when a batch has had nothing to do. Its retention counts
-- from then, and if it is closed, that is its end.
local function settle(batch)
  local key = batch_key(batch)
  local queued, running, retrying, rested = unpack(call('HMGET', key, 'jobs:queued', 'jobs:running', 'retrying', 'rested'))
  local busy = queued or running or retrying
  if busy and rested then
    call('HDEL', key, 'rested')
    call('ZREM', 'sandq:batch-rests', batch)
  elseif not busy and not rested then
    call('HSET', key, 'rested', now)
    call('ZADD', 'sandq:batch-rests', now, batch)
  end
end

-- run sums the changes, by status, of the latest jobs that are counted alike.
local run

local function end_run()
  if not run then return end
  local group = run.group or group_of(run.lane)
  for status, change in pairs(run.changes) do
    if status == 'queued' or status == 'running' then tally('sandq:count:' .. status, group, change) end
    if run.metered and status == 'queued' then tally('sandq:queued', run.metered, change) end
    if run.batch then tally(batch_key(run.batch), 'jobs:' .. status, change) end
  end
  for status, results in pairs(run.results) do tally('sandq:results', group .. ':' .. status, results) end
  if run.batch then changed[run.batch] = true end
end

-- count keeps the numbers of jobs by status, for each group and each batch, and of all results.
local function count(job, change)
  if not run or job.batch ~= run.batch or job.lane ~= run.lane or job.group ~= run.group or job.metered ~= run.metered then
    end_run()
    run = {batch = job.batch, lane = job.lane, group = job.group, metered = job.metered, changes = {}, results = {}}
  end
  local status = job.status
  run.changes[status] = (run.changes[status] or 0) + change
  if change > 0 and is_final(job) then run.results[status] = (run.results[status] or 0) + change end
end

local function set_status(job, status)
  count(job, -1)
  job.status = status
  count(job, 1)
end
