-- Returns a snapshot, and renews its retention if asked to.
local function main(ref, renew)
  ref = find_snapshot(ref)
  if not ref then return false end
  if renew == '1' then call('ZADD', keys.SnapshotUses, 'XX', now, ref) end
  return snapshot_reply(ref)
end
