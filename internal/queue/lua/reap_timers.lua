-- Expires jobs that have not started in time, and ends back-offs. Returns 1 if
-- there may be more to do.
local late = due('sandq:deadlines', now)
for _, ref in ipairs(late) do expire_if_late(ref, load(ref)) end

local rested = due('sandq:delayed', now)
for _, ref in ipairs(rested) do requeue(ref, load(ref), 0) end

return reply(math.max(#late, #rested) == STEP and 1 or 0)
