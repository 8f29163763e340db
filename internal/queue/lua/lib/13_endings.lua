-- The ways in which a job, or one attempt at it, ends.

local MAX_ATTEMPTS = 3
-- A setback is a failure to start that may not happen again.
local MAX_SETBACKS = 3
-- The outbox leaves a result to its worker for this long.
local OUTBOX_GRACE = 3 * SECOND
-- Until a job has its result, that counts as this much of Redis.
local RESULT_BYTES = 1024

-- is_retryable says whether a final job is a row that a retry of its batch would run again.
local function is_retryable(job)
  if not job.batch then return false end
  return job.status == 'lost' or job.status == 'error' or job.status == 'expired' or job.output_lost
end

-- finalize gives a job its one result. The ending has its status, and may have:
--
--   result         the encoded result of a worker, which also publishes it
--   code           the code of an error, if the ledger itself ends the job
--   publish_after  how long it waits in the outbox, if not for as long as usual
local function finalize(ref, job, ending)
  local tenant, id = split_ref(ref)
  local key = keys.Job(ref)
  local status = ending.status
  -- These two statuses promise that the job never started.
  if job.attempts > 0 and (status == 'error' or status == 'expired') then status = 'lost' end
  leave_place(ref, job)
  set_status(job, status)
  if job.deadline then call('ZREM', keys.Deadlines, ref) end
  job.finished = now
  job.code = ending.code
  job.deadline, job.cancel, job.setbacks, job.moves = nil, nil, nil, nil
  add_usage(tenant, 'jobs', 1)
  charge_job(tenant, job, #(ending.result or '') - RESULT_BYTES)
  if job.retention then call('ZADD', keys.OutputExpiries, format_int(now + job.retention), ref) end

  if is_retryable(job) then
    -- It keeps its spec and its pins for the retry.
    call('RPUSH', keys.BatchRetryable(job.batch), row_name(job))
  else
    if job.pins then release_inputs(tenant, call('HGET', key, 'blobs')) end
    charge_job(tenant, job, -(job.input_bytes or 0))
    count_revision_user(job.revision, -1)
    job.flow, job.within, job.pins, job.revision, job.input_bytes, job.retention = nil, nil, nil, nil, nil, nil
    call('HDEL', key, 'spec', 'blobs')
  end

  local publish_after = ending.publish_after or 0
  if ending.result then
    call('HSET', key, 'meta', cmsgpack.pack(job), 'result', ending.result)
    publish_after = ending.publish_after or OUTBOX_GRACE
  else
    save_job(ref, job)
  end
  write_later('ZADD', keys.Outbox, format_int(now + publish_after), ref)

  if job.session then
    call('ZREM', keys.SessionOpenJobs(job.session), id)
    call('ZREM', session_line_of(job), id)
    deferred.dirty_sessions[job.session] = true
    if not job.background then deferred.used_sessions[job.session] = true end
  end
  if job.batch then
    write_later('RPUSH', keys.BatchResults(job.batch), row_name(job))
  else
    local number = format_int(call('INCR', keys.Sequence))
    call('ZADD', keys.Finished, format_int(now), ref)
    call('ZADD', keys.TenantResults(tenant), number, id)
    if job.session then call('ZADD', keys.SessionResults(job.session), number, id) end
  end
end

-- expire_if_late ends a job that has not started in time, and says whether it did.
local function expire_if_late(ref, job)
  local late = job.status == 'queued' and job.deadline and job.deadline <= now
  if late then finalize(ref, job, {status = 'expired', code = 'start_expired'}) end
  return late
end

-- end_if_unstartable ends a job that may no longer start but that upkeep has not
-- reached yet, and says whether it did.
local function end_if_unstartable(ref, job)
  if job.status == 'queued' and job.batch and call('HEXISTS', keys.Batch(job.batch), 'canceled') == 1 then
    finalize(ref, job, {status = 'canceled'})
    return true
  end
  return expire_if_late(ref, job)
end

-- requeue takes a job from its worker, or from wherever else it is, and lets it wait again.
local function requeue(ref, job, delay)
  leave_place(ref, job)
  set_status(job, 'queued')
  job.token = nil
  if job.deadline then call('ZADD', keys.Deadlines, job.deadline, ref) end
  if delay > 0 then
    job.place = 'delayed'
    call('ZADD', keys.Delayed, now + delay, ref)
    if job.session then deferred.dirty_sessions[job.session] = true end
  else
    enqueue(ref, job)
  end
  save_job(ref, job)
end

local function backoff(failures) return SECOND / 2 * 4 ^ (failures - 1) end

local function may_run_again(job) return job.idempotent and not job.cancel and job.attempts < MAX_ATTEMPTS end

-- lose_attempt ends an attempt whose outcome nobody knows.
local function lose_attempt(ref, job, result, code)
  if may_run_again(job) then
    requeue(ref, job, backoff(job.attempts))
  else
    finalize(ref, job, {status = 'lost', result = result, code = code})
  end
end

-- cancel_job ends a job that waits, and asks the worker to kill one that runs.
local function cancel_job(ref, job, publish_after)
  if job.status == 'queued' then
    finalize(ref, job, {status = 'canceled', publish_after = publish_after})
  elseif job.status == 'running' then
    job.cancel = true
    save_job(ref, job)
    call('SADD', keys.Cancels(job.holder), ref)
  end
end

-- forget_job deletes a final job. With discard, its output files go at once too.
local function forget_job(ref, discard)
  local tenant, id = split_ref(ref)
  local meta, inputs, outputs, session_ref = unpack(call('HMGET', keys.Job(ref), 'meta', 'blobs', 'kept', 'session'))
  local job = cmsgpack.unpack(meta)
  release_blobs(tenant, inputs)
  if discard then discard_outputs(tenant, outputs) else release_blobs(tenant, outputs) end
  if job.object then trash_object(job.object) end
  charge_job(tenant, job, -(job.cost or 0))
  call('ZREM', keys.OutputExpiries, ref)
  if session_ref then
    call('ZREM', keys.SessionJobs(session_ref), id)
    call('ZREM', keys.SessionResults(session_ref), id)
  end
  if not job.batch then call('ZREM', keys.TenantResults(tenant), id) end
  call('DEL', keys.Job(ref))
  call('ZREM', keys.TenantJobs(tenant), id)
  call('ZREM', keys.Outbox, ref)
end
