-- A snapshot is a hash that pins its blob. If it has the field "expires", it is kept until then, or
-- for ever if that is 0. Otherwise it is kept for the retention after its last use.
--
-- One that has the field "spec" is the checkpoint of a lost session, whose ref is in the field "session".
-- That session's retention starts when the checkpoint goes. The field "updated" says that the owner has changed it.

-- lost_session_of returns false for a snapshot that is no checkpoint.
local function lost_session_of(ref) return call('HGET', keys.Snapshot(ref), 'session') end

-- index_snapshot lists a snapshot by its creation. Scores are cursors, so no two are equal.
local function index_snapshot(ref, created)
  local tenant, id = split_ref(ref)
  local index = keys.TenantSnapshots(tenant)
  if call('ZSCORE', index, id) then return end
  while call('ZCOUNT', index, format_int(created), format_int(created)) > 0 do created = created + 1 end
  call('ZADD', index, format_int(created), id)
end

local function store_snapshot(ref, data, digest, revision, created)
  local tenant = split_ref(ref)
  local key = keys.Snapshot(ref)
  pin_blobs(tenant, digest)
  charge_record(tenant, key, #data)
  count_revision_user(revision, 1)
  call('HSET', key, 'data', data, 'blob', digest, 'revision', revision, 'created', format_int(created))
  call('ZADD', keys.SnapshotUses, now, ref)
  index_snapshot(ref, created)
end

local function set_snapshot_expiry(ref, expires)
  call('HSET', keys.Snapshot(ref), 'expires', format_int(expires))
  call('ZREM', keys.SnapshotUses, ref)
  local score = expires == 0 and '+inf' or format_int(expires)
  call('ZADD', keys.SnapshotExpiries, score, ref)
  local lost = lost_session_of(ref)
  if lost then call('ZADD', keys.EndedSessions, score, lost) end
end

local function drop_snapshot_name(ref)
  local name = call('HGET', keys.Snapshot(ref), 'name')
  if not name then return end
  call('HDEL', keys.SnapshotsByName(tenant_of(ref)), name)
  call('HDEL', keys.Snapshot(ref), 'name')
end

-- update_snapshot sets a snapshot's name and lifetime, unless their arguments are empty.
local function update_snapshot(ref, name, ttl_us)
  local tenant, id = split_ref(ref)
  if ttl_us ~= '' then set_snapshot_expiry(ref, ttl_us == '0' and 0 or now + tonumber(ttl_us)) end
  if name == '' then return end
  local earlier = call('HGET', keys.SnapshotsByName(tenant), name)
  if earlier then drop_snapshot_name(tenant .. ':' .. earlier) end
  drop_snapshot_name(ref)
  call('HSET', keys.SnapshotsByName(tenant), name, id)
  call('HSET', keys.Snapshot(ref), 'name', name)
end

-- find_snapshot takes a ref that may have a name in place of the id. It returns the real ref, or nil.
local function find_snapshot(ref)
  if call('EXISTS', keys.Snapshot(ref)) == 1 then return ref end
  local tenant, name = split_ref(ref)
  local id = call('HGET', keys.SnapshotsByName(tenant), name)
  return id and tenant .. ':' .. id or nil
end

-- snapshot_reply returns the reply that Go decodes as a Snapshot.
local function snapshot_reply(ref)
  local fields = call('HMGET', keys.Snapshot(ref), 'data', 'spec', 'blob', 'name', 'created', 'expires')
  return {ref, format_int(tonumber(call('ZSCORE', keys.SnapshotUses, ref)) or 0), unpack(fields)}
end

-- drop_checkpoint_of tells a lost session that its checkpoint is gone.
local function drop_checkpoint_of(ref)
  local session = cmsgpack.unpack(call('HGET', keys.Session(ref), 'meta'))
  session.checkpoint = nil
  call('HSET', keys.Session(ref), 'meta', cmsgpack.pack(session))
  call('ZADD', keys.EndedSessions, now, ref)
end

local function forget_snapshot(ref)
  local tenant, id = split_ref(ref)
  local key = keys.Snapshot(ref)
  local digest, revision = unpack(call('HMGET', key, 'blob', 'revision'))
  local lost = lost_session_of(ref)
  if lost then drop_checkpoint_of(lost) end
  drop_snapshot_name(ref)
  call('ZREM', keys.SnapshotUses, ref)
  call('ZREM', keys.SnapshotExpiries, ref)
  call('ZREM', keys.TenantSnapshots(tenant), id)
  -- The blob of a snapshot of format 1 has no kind.
  call('HSETNX', keys.Blob(tenant .. ':' .. digest), 'kind', 'temporary')
  release_blobs(tenant, digest)
  refund_record(tenant, key)
  count_revision_user(revision, -1)
  call('DEL', key)
end
