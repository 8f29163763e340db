-- How a job enters the ledger, and how it leaves.

-- accept writes a new job and makes it wait. Its blobs must exist.
local function accept(ref, job, head, spec, blobs)
  local tenant, id = split(ref)
  job.seq = call('INCR', 'sandq:sequence')
  job.status, job.created, job.attempts = 'queued', now, 0
  count(job, 1)
  if job.within then
    job.deadline = now + job.within
    call('ZADD', 'sandq:deadlines', job.deadline, ref)
  end
  if blobs ~= '' then
    job.pins = true
    pin_blobs(tenant, blobs, 1)
    call('HSET', job_key(ref), 'blobs', blobs)
  end
  enqueue(ref, job)
  local meta = cmsgpack.pack(job)
  call('HSET', job_key(ref), 'meta', meta, 'head', head, 'spec', spec)
  call('ZADD', 'sandq:jobs:' .. tenant, job.seq, id)
  return meta
end

-- forget removes a final job.
local function forget(ref)
  local tenant, id = split(ref)
  for _, digests in ipairs(call('HMGET', job_key(ref), 'blobs', 'kept')) do release_blobs(tenant, digests) end
  call('DEL', job_key(ref))
  call('ZREM', 'sandq:jobs:' .. tenant, id)
  call('ZREM', 'sandq:outbox', ref)
end
