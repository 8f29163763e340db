-- What each tenant takes of the object store and of Redis.
--
-- An object counts against its tenant from before it is written until it has been deleted. A
-- tenant may hold at most N times the space that is left free, so it can never fill the store.

-- A tenant's jobs start while it holds at most this multiple. The multiples for writes are Urgency, in objects.go.
local START_RATIO = 5
-- An object counts as at least this much, which covers what the store needs to keep track of it.
local MIN_OBJECT_BYTES = 4096
-- A record takes about this much of Redis, beyond the caller's own text.
local RECORD_BYTES = 1024
local IMAGE_TENANT = '@images'

local function stored_bytes(tenant) return tonumber(call('HGET', keys.StoredBytes, tenant)) or 0 end

local function free_bytes()
  local limit, used = unpack(call('HMGET', keys.Store, 'limit', 'used'))
  return (tonumber(limit) or math.huge) - (tonumber(used) or 0)
end

-- has_unstored_output says whether any of a tenant's jobs has ended, but cannot store its output yet.
local function has_unstored_output(tenant) return (tonumber(call('HGET', keys.Store, 'waiting:' .. tenant)) or 0) > 0 end

local function above_storage_quota(tenant, bytes)
  local quota = share_of(tenant).max_stored_mb
  return quota and bytes > quota * 2 ^ 20
end

-- out_of_room says whether a tenant's jobs must wait, because their output might not fit.
local function out_of_room(tenant)
  if tenant == IMAGE_TENANT then return false end
  local stored = stored_bytes(tenant)
  return has_unstored_output(tenant) or stored > 0 and stored > START_RATIO * free_bytes() or above_storage_quota(tenant, stored)
end

-- object_charge returns an object's tenant, and the bytes that count against it.
local function object_charge(object)
  local charge = call('HGET', keys.ObjectCharges, object)
  if not charge then return nil, 0 end
  local tenant, bytes = split_ref(charge)
  return tenant, tonumber(bytes)
end

local function add_stored(tenant, bytes)
  if bytes == 0 then return end
  call('HINCRBY', keys.Store, 'used', format_int(bytes))
  if call('HINCRBY', keys.StoredBytes, tenant, format_int(bytes)) == 0 then call('HDEL', keys.StoredBytes, tenant) end
end

-- charge_object makes an object count as this size from now on.
local function charge_object(tenant, object, size)
  local _, before = object_charge(object)
  local bytes = math.max(size, MIN_OBJECT_BYTES)
  call('HSET', keys.ObjectCharges, object, tenant .. ':' .. format_int(bytes))
  add_stored(tenant, bytes - before)
end

-- A new object is listed as future trash. keep_object takes it off that list, once it is written and has an owner.
local function keep_object(tenant, object)
  call('ZREM', keys.Trash, object)
  note_stored_peak(tenant, stored_bytes(tenant))
end

local function trash_object(object) call('ZADD', keys.Trash, now, object) end

-- charge_job changes how much of Redis a job counts as. Jobs of format 1 do not count.
local function charge_job(tenant, job, change)
  if not job.cost then return end
  job.cost = job.cost + change
  increment_later(keys.RecordBytes, tenant, change)
end

-- charge_record counts a new record other than a job against its tenant, and refund_record comes before its deletion.
local function charge_record(tenant, key, text_bytes)
  call('HSET', key, 'cost', RECORD_BYTES + text_bytes)
  increment_later(keys.RecordBytes, tenant, RECORD_BYTES + text_bytes)
end

local function refund_record(tenant, key)
  increment_later(keys.RecordBytes, tenant, -(tonumber(call('HGET', key, 'cost')) or 0))
end
