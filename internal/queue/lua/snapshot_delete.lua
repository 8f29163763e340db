-- Forgets a snapshot and returns it, unless it was used after the given time.
local function main(ref, used_before)
  if (tonumber(call('ZSCORE', keys.SnapshotUses, ref)) or 0) > tonumber(used_before) then return false end
  local snapshot = read_snapshot(ref, false)
  if snapshot then forget_snapshot(ref) end
  return snapshot
end
