-- Expires jobs that have not started in time, and ends back-offs. Returns 1 if
-- there may be more to do.
local function main()
  local late = due_members(keys.Deadlines, now)
  for _, ref in ipairs(late) do expire_if_late(ref, load_job(ref)) end

  local ready = due_members(keys.Delayed, now)
  for _, ref in ipairs(ready) do requeue(ref, load_job(ref), 0) end

  return math.max(#late, #ready) == STEP and 1 or 0
end
