-- How a job enters the ledger.

-- queue_room returns how many more jobs a tenant may have waiting.
local function queue_room(tenant)
  local limit = share_of(tenant).max_queued
  if not limit then return math.huge end
  return limit - (tonumber(call('HGET', keys.QueuedByTenant, tenant)) or 0)
end

-- accept_job writes a new job, makes it wait, and returns its encoded meta. Its blobs
-- must exist. The caller may have set job.seq, its place in the order of acceptance.
local function accept_job(ref, job, head, spec, digests)
  local tenant, id = split_ref(ref)
  local key = keys.Job(ref)
  job.seq = job.seq or call('INCR', keys.Sequence)
  job.status = 'queued'
  job.created = now
  job.attempts = 0
  -- Only the jobs of a tenant that has this quota are counted against it.
  job.metered = share_of(tenant).max_queued and tenant
  job.cost, job.input_bytes = 0, #spec + #digests
  charge_job(tenant, job, RECORD_BYTES + RESULT_BYTES + #head + job.input_bytes)
  count_job(job, 1)
  count_revision_user(job.revision, 1)
  if job.within then
    job.deadline = now + job.within
    call('ZADD', keys.Deadlines, job.deadline, ref)
  end
  if digests ~= '' then
    job.pins = true
    pin_blobs(tenant, digests)
    call('HSET', key, 'blobs', digests)
  end
  if job.session then
    call('ZADD', keys.SessionJobs(job.session), job.seq, id)
    call('ZADD', keys.SessionOpenJobs(job.session), job.seq, id)
    call('HSET', key, 'session', job.session)
  end
  enqueue(ref, job)
  local meta = cmsgpack.pack(job)
  call('HSET', key, 'meta', meta, 'head', head, 'spec', spec)
  write_later('ZADD', keys.TenantJobs(tenant), format_int(job.seq), id)
  return meta
end
