-- Takes one step of a batch's cancel, retry or deletion. Returns 1 if there is
-- more to do, and the incarnations that should hear of a cancel.
local batch, tombstone_ms = ARGV[1], ARGV[2]
local key, lines, tenant = batch_key(batch), batch_key(batch, 'lines'), split(batch)

if call('SISMEMBER', 'sandq:batch-work', batch) == 0 then return {0, {}} end
local stem, expired, swept, retrying = unpack(call('HMGET', key, 'stem', 'expired', 'swept', 'retrying'))
local holders = {}

-- sweep cancels the rows after the line where it last stopped. Their results are published
-- once it should be over, and at a pace, so that they hold up neither it nor those of other jobs.
local function sweep()
  local ROW_TIME = 40
  local rows_after = math.max((tonumber(call('HGET', key, 'jobs:queued')) or 0) - STEP, 0)
  outbox_delay = rows_after * ROW_TIME + (call('HINCRBY', key, 'sweeps', 1) - 1) * SECOND / 20
  local rows = call('ZRANGEBYSCORE', lines, '(' .. swept, '+inf', 'LIMIT', 0, STEP)
  for _, row in ipairs(rows) do
    local job = load(stem .. row)
    holders[#holders + 1] = job.holder
    cancel(stem .. row, job)
  end
  if #rows < STEP then return false end
  call('HSET', key, 'swept', string.match(rows[STEP], '^%d+'))
  return true
end

-- retry hands the spec and pins of each job to a new one.
local function retry()
  local rows = call('LPOP', batch_key(batch, 'retryable'), math.min(tonumber(retrying), STEP))
  for _, row in ipairs(rows) do
    local ref = stem .. row
    local old = load(ref)
    local head, spec, blobs = unpack(call('HMGET', job_key(ref), 'head', 'spec', 'blobs'))
    local job = {
      v = FORMAT, fingerprint = old.fingerprint, lane = old.lane, flow = old.flow, idempotent = old.idempotent,
      within = old.within, revision = old.revision, batch = batch, line = old.line, retry = (old.retry or 0) + 1,
    }
    accept(stem .. row_name(job), job, head, spec, blobs or '')
    call('ZREM', lines, row)
    call('ZADD', lines, whole(job.line), row_name(job))
    count(old, -1)
    if old.output_lost then tally(key, 'output_lost', -1) end
    use_revision(old, -1)
    release_blobs(tenant, blobs)
    call('HDEL', job_key(ref), 'spec', 'blobs')
  end
  tally(key, 'retrying', -#rows)
  return #rows < tonumber(retrying)
end

-- delete leaves nothing but a tombstone, which Redis removes in its time.
local function delete()
  local retryable = call('LPOP', batch_key(batch, 'retryable'), STEP)
  for _, row in ipairs(retryable or {}) do use_revision(load(stem .. row), -1) end
  if retryable and #retryable == STEP then return true end
  local rows = call('LPOP', batch_key(batch, 'results'), STEP) or {}
  for _, row in ipairs(rows) do forget(stem .. row) end
  if #rows == STEP then return true end
  call('UNLINK', key, lines)
  call('HSET', key, 'v', FORMAT, 'expired', expired)
  call('PEXPIRE', key, tombstone_ms)
  return false
end

local step = expired and delete or swept and sweep or retry
local more = step()
if not more then call('SREM', 'sandq:batch-work', batch) end
return reply({more and 1 or 0, holders})
