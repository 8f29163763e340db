-- Returns due members of a to-do list, and hides them from other callers for a
-- while. Whoever does the work removes them.
local key, loan = ARGV[1], tonumber(ARGV[2])

local members = due(key, now)
for _, member in ipairs(members) do call('ZADD', key, now + loan, member) end
return members
