-- Accepts a job, or returns the first one with its id.
local ref, seed, head, spec, blobs = unpack(ARGV)
local job, tenant, id = cmsgpack.unpack(seed), split(ref)

local first = load(ref)
if first then
  if first.fingerprint ~= job.fingerprint then return {'conflict'} end
  return {'ok', record(ref)}
end
local missing = missing_blob(tenant, blobs)
if missing then return {'missing', missing} end

job.seq = call('INCR', 'sandq:sequence')
job.status, job.created, job.attempts = 'queued', now, 0
count(job, 1)
if job.within then
  job.deadline, job.within = now + job.within, nil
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
return reply({'ok', {meta, head}})
