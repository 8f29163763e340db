-- A snapshot pins its blob, and is kept for the retention after its last use.

-- read_snapshot returns a snapshot's data, its creation and its last use, or false.
-- If used is true, the last use is now.
local function read_snapshot(ref, used)
  local data, created = unpack(call('HMGET', keys.Snapshot(ref), 'data', 'created'))
  if not data then return false end
  if used then call('ZADD', keys.SnapshotUses, now, ref) end
  local last_use = tonumber(call('ZSCORE', keys.SnapshotUses, ref))
  return {data, created, format_int(last_use)}
end

local function forget_snapshot(ref)
  local tenant = split_ref(ref)
  local key = keys.Snapshot(ref)
  local digest = call('HGET', key, 'blob')
  call('ZREM', keys.SnapshotUses, ref)
  -- The blob of a snapshot of format 1 has no kind.
  call('HSETNX', keys.Blob(tenant .. ':' .. digest), 'kind', 'temporary')
  release_blobs(tenant, digest)
  refund_record(tenant, key)
  count_revision_user(call('HGET', key, 'revision'), -1)
  call('DEL', key)
end
