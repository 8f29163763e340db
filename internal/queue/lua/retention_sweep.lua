-- Forgets what has passed its retention. Returns 1 if there may be more to do.

local function forget_session(ref)
  local tenant, id = split_ref(ref)
  local session = load_session(ref)
  local by_key = keys.SessionsByKey(tenant)
  if session.key and call('HGET', by_key, session.key) == id then call('HDEL', by_key, session.key) end
  refund_record(tenant, keys.Session(ref))
  call('DEL', keys.Session(ref))
  if session.worker then call('SREM', keys.ChangedSessions(session.worker), ref) end
  call('ZREM', keys.TenantSessions(tenant), id)
  call('ZREM', keys.EndedSessions, ref)
end

-- is_needed_image says whether an import, or a revision that is in use, has this digest.
local function is_needed_image(digest)
  for _, revisions in ipairs({call('HVALS', keys.Templates), call('HKEYS', keys.RevisionUsers)}) do
    for _, revision in ipairs(revisions) do
      local archive, layer = unpack(call('HMGET', keys.Images, 'revision ' .. revision, 'layer ' .. revision))
      if archive == digest or layer == digest then return true end
    end
  end
  for _, import in ipairs(call('HVALS', keys.Imports)) do
    if cmsgpack.unpack(import).archive == digest then return true end
  end
  return false
end

-- forget_image deletes every image key that leads to this digest.
local function forget_image(digest)
  local images = call('HGETALL', keys.Images)
  for i = 1, #images, 2 do
    if images[i + 1] == digest then call('HDEL', keys.Images, images[i]) end
  end
end

-- forget_blob_if_unused takes a blob that has not been used for the retention. Like the next
-- function, it returns what forget_blob does, or nil.
local function forget_blob_if_unused(name)
  local tenant, digest = split_ref(name)
  -- A pinned blob comes back to this list when a pin is taken away.
  call('ZREM', keys.BlobUses, name)
  if tenant == IMAGE_TENANT then
    if is_needed_image(digest) then
      touch_blob(name)
      return
    end
    forget_image(digest)
  end
  if call('HGET', keys.Blob(name), 'pins') == '0' then return forget_blob(name) end
end

-- forget_blob_if_temporary takes a blob that has waited long enough for a pin.
local function forget_blob_if_temporary(name)
  local kind, pins = unpack(call('HMGET', keys.Blob(name), 'kind', 'pins'))
  call('ZREM', keys.TemporaryBlobs, name)
  if kind == 'temporary' and pins == '0' then return forget_blob(name) end
end

-- forget_blobs stops early if the blobs have many parts. It returns STEP if there may be more to do, and else less.
local function forget_blobs(names, forget)
  local parts = 0
  for _, name in ipairs(names) do
    parts = parts + (forget(name) or 0)
    if parts >= STEP then break end
  end
  return parts > 0 and STEP or #names
end

local function main(retention_us)
  local cutoff = now - tonumber(retention_us)

  local jobs = due_members(keys.Finished, cutoff)
  for _, ref in ipairs(jobs) do
    forget_job(ref)
    call('ZREM', keys.Finished, ref)
  end

  local batches = due_members(keys.IdleBatches, cutoff)
  for _, batch in ipairs(batches) do expire_batch(batch) end

  local snapshots = due_members(keys.SnapshotUses, cutoff)
  for _, ref in ipairs(snapshots) do forget_snapshot(ref) end

  local expired = due_members(keys.SnapshotExpiries, now)
  for _, ref in ipairs(expired) do forget_snapshot(ref) end

  -- A lost session outlasts its checkpoint, so none is forgotten while more checkpoints may be due.
  local sessions = #expired < STEP and due_members(keys.EndedSessions, cutoff) or {}
  for _, ref in ipairs(sessions) do forget_session(ref) end

  local blobs = forget_blobs(due_members(keys.BlobUses, cutoff), forget_blob_if_unused)
  local temporary = forget_blobs(due_members(keys.TemporaryBlobs, now), forget_blob_if_temporary)

  return math.max(#jobs, #batches, #sessions, #snapshots, #expired, blobs, temporary) == STEP and 1 or 0
end
