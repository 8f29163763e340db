-- Returns a snapshot, and renews its retention if asked to.
local function main(ref, renew)
  return read_snapshot(ref, renew == '1')
end
