-- Counts an object that is about to be written against its tenant, or counts more for one that has
-- outgrown its size. The object is trash after the given time, unless it has an owner by then.
--
-- The tenant may then hold ratio times what is free, and no more than quota_part of its quota unless that is 0.
local function main(tenant, object, size, ratio, quota_part, trash_after_us)
  local _, before = object_charge(object)
  local more = math.max(tonumber(size), MIN_OBJECT_BYTES) - before
  if more <= 0 then return {'ok'} end

  local stored, free = stored_bytes(tenant), free_bytes()
  quota_part = tonumber(quota_part)
  if quota_part > 0 and above_storage_quota(tenant, (stored + more) / quota_part) then return quota_refusal(tenant, 'max_stored_mb') end
  if stored + more > tonumber(ratio) * (free - more) then return {'share', format_int(stored), format_int(free)} end

  if call('SADD', keys.Objects, object) == 1 then call('ZADD', keys.Trash, now + tonumber(trash_after_us), object) end
  charge_object(tenant, object, tonumber(size))
  return {'ok'}
end
