-- Takes back an unclaimed job, to wait again after a pause that does not count as a setback.
local function main(ref, token, pause_seconds)
  local job = load_held_job(ref, token)
  if job and job.status == 'queued' then requeue(ref, job, tonumber(pause_seconds) * SECOND) end
  return 1
end
