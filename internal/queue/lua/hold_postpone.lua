-- Takes back an unclaimed job, to wait again after a pause that does not count as a setback.
-- Its tenant is charged for the time in which it kept a slot empty.
local function main(ref, token, pause_seconds, idle_seconds)
  local job = load_held_job(ref, token)
  if not job or job.status ~= 'queued' then return 1 end
  requeue(ref, job, tonumber(pause_seconds) * SECOND)
  charge_seconds(job.group or group_of(job.lane), tenant_of(ref), tonumber(idle_seconds))
  return 1
end
