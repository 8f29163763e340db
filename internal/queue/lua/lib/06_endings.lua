-- The ways in which a job, or one attempt at it, ends.

local MAX_ATTEMPTS = 3
local MAX_SETBACKS = 3
-- The outbox leaves a result to its worker for this long.
local OUTBOX_GRACE = 3 * SECOND
-- A row that ends like this, or without its output, keeps its spec and pins, for a retry.
local RETRYABLE = {lost = true, error = true, expired = true}

-- outbox_delay is how long the ledger's own endings wait to be published.
local outbox_delay = 0

-- finalize gives a job its one result. A worker passes the encoded result and
-- publishes it; the ledger's own endings have at most the code of an error.
local function finalize(ref, job, status, result, code)
  if job.attempts > 0 and (status == 'error' or status == 'expired') then status = 'lost' end
  vacate(ref, job)
  set_status(job, status)
  if job.deadline then call('ZREM', 'sandq:deadlines', ref) end
  job.finished, job.code = now, code
  job.deadline, job.cancel, job.setbacks = nil, nil, nil
  local key = job_key(ref)
  if job.batch and (RETRYABLE[status] or job.output_lost) then
    call('RPUSH', batch_key(job.batch, 'retryable'), row_name(job))
  else
    if job.pins then pin_blobs(split(ref), call('HGET', key, 'blobs'), -1) end
    use_revision(job, -1)
    job.flow, job.within, job.pins, job.revision = nil, nil, nil, nil
    call('HDEL', key, 'spec', 'blobs')
  end
  if result then
    call('HSET', key, 'meta', cmsgpack.pack(job), 'result', result)
  else
    save(ref, job)
  end
  later('ZADD', 'sandq:outbox', whole(now + (result and OUTBOX_GRACE or outbox_delay)), ref)
  if job.session then
    local _, id = split(ref)
    call('ZREM', session_key(job.session, 'open'), id)
    call('ZREM', session_key(job.session, 'line'), id)
    jostled[job.session] = true
  end
  if job.batch then
    later('RPUSH', batch_key(job.batch, 'results'), row_name(job))
  else
    call('ZADD', 'sandq:finished', whole(now), ref)
  end
end

local function expire_if_late(ref, job)
  if job.status == 'queued' and job.deadline and job.deadline <= now then
    finalize(ref, job, 'expired', nil, 'start_expired')
    return true
  end
end

-- is_called_off ends a job that may no longer start, but that upkeep has not reached.
local function is_called_off(ref, job)
  if job.status == 'queued' and job.batch and call('HEXISTS', batch_key(job.batch), 'canceled') == 1 then
    finalize(ref, job, 'canceled')
    return true
  end
  return expire_if_late(ref, job)
end

-- requeue takes a job from its worker and lets it wait again.
local function requeue(ref, job, delay)
  vacate(ref, job)
  set_status(job, 'queued')
  job.token = nil
  if job.deadline then call('ZADD', 'sandq:deadlines', job.deadline, ref) end
  if delay > 0 then
    job.place = 'delayed'
    call('ZADD', 'sandq:delayed', now + delay, ref)
    if job.session then jostled[job.session] = true end
  else
    enqueue(ref, job)
  end
  save(ref, job)
end

local function backoff(failures) return SECOND / 2 * 4 ^ (failures - 1) end

-- lose ends an attempt whose outcome nobody knows.
local function lose(ref, job, result, code)
  if job.idempotent and not job.cancel and job.attempts < MAX_ATTEMPTS then
    requeue(ref, job, backoff(job.attempts))
  else
    finalize(ref, job, 'lost', result, code)
  end
end

-- set_back answers a failure to start that may not happen again.
local function set_back(ref, job, result)
  job.setbacks = (job.setbacks or 0) + 1
  if job.setbacks < MAX_SETBACKS then
    requeue(ref, job, backoff(job.setbacks))
  else
    finalize(ref, job, 'error', result)
  end
end

local function cancel(ref, job)
  if job.status == 'queued' then
    finalize(ref, job, 'canceled')
  elseif job.status == 'running' then
    job.cancel = true
    save(ref, job)
    call('SADD', 'sandq:cancels:' .. job.holder, ref)
  end
end

-- owned returns the job only while the token holds it.
local function owned(ref, token)
  local job = load(ref)
  if job and job.place == 'held' and job.token == token then return job end
end
