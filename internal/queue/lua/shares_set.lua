-- Replaces the weights, caps and quotas of all tenants. share_list has two items for
-- each: its name and its share.
local function main(share_list)
  call('DEL', keys.Shares)
  for i = 1, #share_list, 2 do call('HSET', keys.Shares, share_list[i], share_list[i + 1]) end
  -- Only a tenant with active jobs can be at its cap.
  for _, tenant in ipairs(call('HKEYS', keys.Active)) do restore_turns(tenant) end
  -- Scores depend on weights, and format 1 had scores of another kind.
  for _, lane in ipairs(call('SMEMBERS', keys.Lanes)) do
    for _, tenant in ipairs(call('ZRANGE', keys.TenantTurns(lane), 0, -1)) do
      call('ZADD', keys.TenantTurns(lane), score_of(group_of(lane), tenant), tenant)
    end
  end
  return 1
end
