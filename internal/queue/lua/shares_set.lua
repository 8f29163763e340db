-- Replaces the weights, caps and quotas of all tenants. share_list has two items for
-- each: its name and its share.
local function main(share_list)
  call('DEL', keys.Shares)
  for i = 1, #share_list, 2 do call('HSET', keys.Shares, share_list[i], share_list[i + 1]) end
  -- Only a tenant with active jobs can be at its cap.
  for _, tenant in ipairs(call('HKEYS', keys.Active)) do restore_turns(tenant) end
  return 1
end
