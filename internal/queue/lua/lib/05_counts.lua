-- Jobs are counted by status for each group and each batch, and results for each
-- group. Queued jobs are also counted for a tenant that has max_queued, whose name
-- is then in job.metered.
--
-- The jobs that one script moves mostly belong to the same counters. So their
-- changes are summed in deferred.job_counts until a job comes that does not.

local function flush_job_counts()
  local counts = deferred.job_counts
  if not counts then return end
  local group = counts.group or group_of(counts.lane)
  for status, change in pairs(counts.changes) do
    if status == 'queued' then
      increment_later(keys.QueuedByGroup, group, change)
      if counts.metered then increment_later(keys.QueuedByTenant, counts.metered, change) end
    elseif status == 'running' then
      increment_later(keys.RunningByGroup, group, change)
    end
    if counts.batch then increment_later(keys.Batch(counts.batch), 'jobs:' .. status, change) end
  end
  for status, results in pairs(counts.results) do increment_later(keys.Results, group .. ':' .. status, results) end
  if counts.batch then deferred.dirty_batches[counts.batch] = true end
end

-- count_job adds 1 or -1 to the counters of the job's status.
local function count_job(job, change)
  local counts = deferred.job_counts
  if not counts or job.batch ~= counts.batch or job.lane ~= counts.lane or job.group ~= counts.group or job.metered ~= counts.metered then
    flush_job_counts()
    counts = {batch = job.batch, lane = job.lane, group = job.group, metered = job.metered, changes = {}, results = {}}
    deferred.job_counts = counts
  end
  local status = job.status
  counts.changes[status] = (counts.changes[status] or 0) + change
  if change > 0 and is_final(job) then counts.results[status] = (counts.results[status] or 0) + change end
end

local function set_status(job, status)
  count_job(job, -1)
  job.status = status
  count_job(job, 1)
end
