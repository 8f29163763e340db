-- Forgets a snapshot, and returns it.
local function main(ref)
  local snapshot = read_snapshot(ref, false)
  if snapshot then forget_snapshot(ref) end
  return snapshot
end
