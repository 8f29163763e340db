-- Expires jobs that have not started in time, ends back-offs, and lets the backlogs of tenants
-- that have room again move on. Returns 1 if there may be more to do.
local function main()
  local late = due_members(keys.Deadlines, now)
  for _, ref in ipairs(late) do expire_if_late(ref, load_job(ref)) end

  local ready = due_members(keys.Delayed, now)
  for _, ref in ipairs(ready) do requeue(ref, load_job(ref), 0) end

  for _, tenant in ipairs(call('SRANDMEMBER', keys.TenantsOutOfRoom, STEP)) do
    if not out_of_room(tenant) then
      call('SREM', keys.TenantsOutOfRoom, tenant)
      restore_turns(tenant)
    end
  end

  return math.max(#late, #ready) == STEP and 1 or 0
end
