-- Forgets the time accounts of the tenants that have had no job in a group for a while.
local function main(group, idle_us)
  local key = keys.TimeAccounts(group)
  local accounts = call('HGETALL', key)
  for i = 1, #accounts, 2 do
    local tenant, account = accounts[i], cmsgpack.unpack(accounts[i + 1])
    if tenant ~= '*' and is_idle(account) and account.updated < now - tonumber(idle_us) then
      local waits = call('EXISTS', keys.FlowTurns(group .. '.normal', tenant), keys.FlowTurns(group .. '.high', tenant)) > 0
      if not waits then call('HDEL', key, tenant) end
    end
  end
  if call('HLEN', key) <= 1 then
    call('DEL', key)
    call('SREM', keys.TimedGroups, group)
  end
  return 1
end
