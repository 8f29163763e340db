-- A blob's name is "<tenant>:<digest>", and its record says which object has its
-- content. It is kept while anything pins it, and for the retention after its last use.
--
-- An argument called digests is a string with spaces between its items.

local function touch_blob(name) call('ZADD', keys.BlobUses, now, name) end

-- missing_blob returns the first of the digests that the tenant lacks, if any.
local function missing_blob(tenant, digests)
  for digest in string.gmatch(digests, '%S+') do
    if call('EXISTS', keys.Blob(tenant .. ':' .. digest)) == 0 then return digest end
  end
end

-- change_pins adds 1 or -1 to the pins of each blob, and renews its retention.
local function change_pins(tenant, digests, change)
  for digest in string.gmatch(digests or '', '%S+') do
    local name = tenant .. ':' .. digest
    call('HINCRBY', keys.Blob(name), 'pins', change)
    touch_blob(name)
  end
end

-- release_blobs unpins blobs without renewing their retention.
local function release_blobs(tenant, digests)
  for digest in string.gmatch(digests or '', '%S+') do
    local name = tenant .. ':' .. digest
    call('HINCRBY', keys.Blob(name), 'pins', -1)
    call('ZADD', keys.BlobUses, 'NX', 0, name)
  end
end

-- pin_outputs pins those of the blobs that exist, until the job is forgotten.
local function pin_outputs(ref, digests)
  local tenant = split_ref(ref)
  local pinned = {}
  for digest in string.gmatch(digests, '%S+') do
    if not missing_blob(tenant, digest) then
      change_pins(tenant, digest, 1)
      pinned[#pinned + 1] = digest
    end
  end
  if #pinned > 0 then call('HSET', keys.Job(ref), 'kept', table.concat(pinned, ' ')) end
end

-- The blob of an image has no pins. It is needed while a template, or anything that
-- may yet start a sandbox, has a revision with that image. count_revision_user
-- counts the latter. The revision may be nil.
local function count_revision_user(revision, change)
  if revision then increment_later(keys.RevisionUsers, revision, change) end
end
