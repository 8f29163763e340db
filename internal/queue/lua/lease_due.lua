-- Returns the due members of a sorted set of things to do, and hides them from other
-- callers for the time of the lease. Whoever does the work removes them.
local function main(key, lease_us)
  local members = due_members(key, now)
  for _, member in ipairs(members) do call('ZADD', key, now + tonumber(lease_us), member) end
  return members
end
