-- Names a snapshot or sets its lifetime, and returns it.
local function main(ref, name, ttl_us)
  ref = find_snapshot(ref)
  if not ref then return false end
  update_snapshot(ref, name, ttl_us)
  if name ~= '' or ttl_us ~= '' then call('HSET', keys.Snapshot(ref), 'updated', 1) end
  return snapshot_reply(ref)
end
