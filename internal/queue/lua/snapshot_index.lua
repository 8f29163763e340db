-- Adds some of the snapshots that an earlier release stored to their tenants' lists. Returns the cursor of the rest, or '0'.
local function main(cursor)
  local page = call('ZSCAN', keys.SnapshotUses, cursor, 'COUNT', STEP)
  for i = 1, #page[2], 2 do
    local ref = page[2][i]
    index_snapshot(ref, tonumber(call('HGET', keys.Snapshot(ref), 'created')))
  end
  return page[1]
end
