-- Forgets a snapshot and returns it, unless it was used after the given time. One that has a
-- lifetime of its own counts as used now.
local function main(ref, used_before)
  ref = find_snapshot(ref)
  if not ref or (tonumber(call('ZSCORE', keys.SnapshotUses, ref)) or now) > tonumber(used_before) then return false end
  local reply = snapshot_reply(ref)
  forget_snapshot(ref)
  return reply
end
