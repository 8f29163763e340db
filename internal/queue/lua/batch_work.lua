-- Takes one step of a batch's cancel, retry or deletion. Returns 1 if there is more
-- to do, and the incarnations that should hear of a cancel.
--
-- Each of the three functions for a step says whether there is more to do.

-- About how long it takes to cancel a row, and the pause between the results of two steps.
local ROW_CANCEL_TIME = 40
local PUBLISH_PAUSE = SECOND / 20

-- cancel_rows cancels the rows after a line, and also returns their holders. The results
-- are published once the whole cancel should be over, and at a pace, so that they hold
-- up neither the cancel nor the results of other jobs.
local function cancel_rows(batch, row_prefix, after_line)
  local key = keys.Batch(batch)
  local queued = tonumber(call('HGET', key, 'jobs:queued')) or 0
  local steps_before = call('HINCRBY', key, 'sweeps', 1) - 1
  local publish_after = math.max(queued - STEP, 0) * ROW_CANCEL_TIME + steps_before * PUBLISH_PAUSE

  local holders = {}
  local rows = call('ZRANGEBYSCORE', keys.BatchLines(batch), '(' .. after_line, '+inf', 'LIMIT', 0, STEP)
  for _, row in ipairs(rows) do
    local ref = row_prefix .. row
    local job = load_job(ref)
    if job.holder then holders[#holders + 1] = job.holder end
    cancel_job(ref, job, publish_after)
  end
  if #rows < STEP then return false, holders end
  local last_line = string.match(rows[STEP], '^%d+')
  call('HSET', key, 'swept', last_line)
  return true, holders
end

-- retry_rows hands the spec and pins of each job to a new one.
local function retry_rows(batch, row_prefix, rows_left)
  local tenant = split_ref(batch)
  local rows = call('LPOP', keys.BatchRetryable(batch), math.min(rows_left, STEP))
  for _, row in ipairs(rows) do
    local old_ref = row_prefix .. row
    local old = load_job(old_ref)
    local head, spec, digests = unpack(call('HMGET', keys.Job(old_ref), 'head', 'spec', 'blobs'))
    local new = {
      v = FORMAT, fingerprint = old.fingerprint, lane = old.lane, flow = old.flow, idempotent = old.idempotent,
      within = old.within, retention = old.retention, revision = old.revision, batch = batch, line = old.line, retry = (old.retry or 0) + 1,
    }
    accept_job(row_prefix .. row_name(new), new, head, spec, digests or '')
    call('ZREM', keys.BatchLines(batch), row)
    call('ZADD', keys.BatchLines(batch), format_int(new.line), row_name(new))

    count_job(old, -1)
    if old.output_lost then increment_later(keys.Batch(batch), 'output_lost', -1) end
    count_revision_user(old.revision, -1)
    release_blobs(tenant, digests)
    call('HDEL', keys.Job(old_ref), 'spec', 'blobs')
    charge_job(tenant, old, -(old.input_bytes or 0))
    save_job(old_ref, old)
  end
  increment_later(keys.Batch(batch), 'retrying', -#rows)
  return #rows < rows_left
end

-- delete_rows in the end leaves nothing but a tombstone, which Redis removes in its time.
local function delete_rows(batch, row_prefix, expired_at, tombstone_ms)
  local retryable = call('LPOP', keys.BatchRetryable(batch), STEP) or {}
  for _, row in ipairs(retryable) do count_revision_user(load_job(row_prefix .. row).revision, -1) end
  if #retryable == STEP then return true end

  local rows = call('LPOP', keys.BatchResults(batch), STEP) or {}
  local key = keys.Batch(batch)
  local discard = call('HEXISTS', key, 'deleted') == 1
  for _, row in ipairs(rows) do forget_job(row_prefix .. row, discard) end
  if #rows == STEP then return true end

  refund_record(tenant_of(batch), key)
  call('UNLINK', key, keys.BatchLines(batch))
  call('HSET', key, 'v', FORMAT, 'expired', expired_at)
  call('PEXPIRE', key, tombstone_ms)
  return false
end

local function main(batch, tombstone_ms)
  if call('SISMEMBER', keys.BatchWork, batch) == 0 then return {0, {}} end
  local row_prefix, expired_at, canceled_up_to, rows_to_retry =
    unpack(call('HMGET', keys.Batch(batch), 'stem', 'expired', 'swept', 'retrying'))

  local more, holders
  if expired_at then
    more = delete_rows(batch, row_prefix, expired_at, tombstone_ms)
  elseif canceled_up_to then
    more, holders = cancel_rows(batch, row_prefix, canceled_up_to)
  else
    more = retry_rows(batch, row_prefix, tonumber(rows_to_retry))
  end
  if not more then call('SREM', keys.BatchWork, batch) end
  return {more and 1 or 0, holders or {}}
end
