-- Returns those of some snapshots that exist.
local function main(ref_list)
  local replies = {}
  for _, ref in ipairs(ref_list) do
    if call('EXISTS', keys.Snapshot(ref)) == 1 then replies[#replies + 1] = snapshot_reply(ref) end
  end
  return replies
end
