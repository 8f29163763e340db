-- Records a snapshot, unless it exists or its blob does not, and returns it.
local function main(ref, data, digest, revision, name, ttl_us)
  if call('EXISTS', keys.Snapshot(ref)) == 0 then
    if missing_blob(tenant_of(ref), digest) then return false end
    store_snapshot(ref, data, digest, revision, now)
    update_snapshot(ref, name, ttl_us)
  end
  return snapshot_reply(ref)
end
