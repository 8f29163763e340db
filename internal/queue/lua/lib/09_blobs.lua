-- A blob's name is "<tenant>:<digest>", and its record says which object has its content. It is
-- kept while anything pins it. Its kind says how long it is kept after that:
--
--   upload     for the retention after its last use. A blob of format 1 has no kind, and is an upload
--   output     like an upload, but it becomes temporary when its job is deleted
--   temporary  briefly. sandq made it from a job's inputs or a session's files
--
-- A blob may have parts, which are other blobs that it pins. Saved files are a tree of such blobs.
--
-- An argument called digests is a string with spaces between its items.

local function touch_blob(name) call('ZADD', keys.BlobUses, now, name) end

-- missing_blob returns the first of the digests that the tenant lacks, if any.
local function missing_blob(tenant, digests)
  for digest in string.gmatch(digests, '%S+') do
    if call('EXISTS', keys.Blob(tenant .. ':' .. digest)) == 0 then return digest end
  end
end

-- A new temporary blob waits this long for its first pin.
local FIRST_PIN_WAIT = 600 * SECOND
-- Once its last pin has gone, it waits this long for another.
local NEXT_PIN_WAIT = 20 * SECOND

-- pin_blobs also renews their retention.
local function pin_blobs(tenant, digests)
  for digest in string.gmatch(digests or '', '%S+') do
    local name = tenant .. ':' .. digest
    call('HINCRBY', keys.Blob(name), 'pins', 1)
    call('ZREM', keys.TemporaryBlobs, name)
    touch_blob(name)
  end
end

-- unpin_blob lets a temporary blob go after the wait. NX keeps a later deadline that adopt_blob has set.
local function unpin_blob(name, wait)
  local pins = call('HINCRBY', keys.Blob(name), 'pins', -1)
  if pins == 0 and call('HGET', keys.Blob(name), 'kind') == 'temporary' then call('ZADD', keys.TemporaryBlobs, 'NX', now + wait, name) end
  -- If its retention ran out while it was pinned, it is due at once.
  call('ZADD', keys.BlobUses, 'NX', 0, name)
end

-- release_inputs unpins the blobs of a job that has ended, and renews their retention.
local function release_inputs(tenant, digests)
  for digest in string.gmatch(digests or '', '%S+') do
    unpin_blob(tenant .. ':' .. digest, NEXT_PIN_WAIT)
    touch_blob(tenant .. ':' .. digest)
  end
end

-- release_blobs unpins blobs without renewing their retention.
local function release_blobs(tenant, digests)
  for digest in string.gmatch(digests or '', '%S+') do unpin_blob(tenant .. ':' .. digest, 0) end
end

-- discard_outputs is release_blobs for the output files of a job that is being deleted.
local function discard_outputs(tenant, digests)
  for digest in string.gmatch(digests or '', '%S+') do
    local key = keys.Blob(tenant .. ':' .. digest)
    if call('HGET', key, 'kind') == 'output' then call('HSET', key, 'kind', 'temporary') end
  end
  release_blobs(tenant, digests)
end

-- pin_output pins a blob until its job's output is deleted. It does nothing if the token no longer holds the job.
local function pin_output(name, job_ref, token)
  local job = load_held_job(job_ref, token)
  local tenant, digest = split_ref(name)
  local pinned = call('HGET', keys.Job(job_ref), 'kept') or ''
  if not job or string.find(pinned, digest, 1, true) then return end
  pin_blobs(tenant, digest)
  charge_job(tenant, job, #digest + 1)
  call('HSET', keys.Job(job_ref), 'meta', cmsgpack.pack(job), 'kept', pinned .. ' ' .. digest)
end

-- adopt_blob is called for a blob that somebody has just stored, or has found to be stored already. Of its old kind and the new one, the one
-- that lasts longer wins. For an output file, the ref and the token are those of its job.
local function adopt_blob(name, kind, job_ref, token)
  local key = keys.Blob(name)
  if kind == 'upload' or call('HGET', key, 'kind') == 'temporary' then call('HSET', key, 'kind', kind) end
  if kind == 'temporary' then call('ZADD', keys.TemporaryBlobs, now + FIRST_PIN_WAIT, name) end
  if kind == 'output' then pin_output(name, job_ref, token) end
  touch_blob(name)
end

local function trash_blob_content(name)
  local tenant = split_ref(name)
  local object, size = unpack(call('HMGET', keys.Blob(name), 'object', 'size'))
  -- Format 1 counted a blob's size against its tenant, but had no charge for its object.
  call('HSETNX', keys.ObjectCharges, object, tenant .. ':' .. size)
  trash_object(object)
end

-- forget_blob returns the number of its parts, which may now be due too.
local function forget_blob(name)
  local parts = call('HGET', keys.Blob(name), 'parts') or ''
  release_blobs(tenant_of(name), parts)
  call('ZREM', keys.BlobUses, name)
  call('ZREM', keys.TemporaryBlobs, name)
  trash_blob_content(name)
  refund_record(tenant_of(name), keys.Blob(name))
  call('DEL', keys.Blob(name))
  return select(2, string.gsub(parts, '%S+', ''))
end

-- The blob of an image has no pins. It is needed while a template, or anything that
-- may yet start a sandbox, has a revision with that image. count_revision_user
-- counts the jobs, sessions and snapshots that use a revision. The revision may be nil.
local function count_revision_user(revision, change)
  if revision then increment_later(keys.RevisionUsers, revision, change) end
end
