-- Takes back a job that its worker has not started and never will. Returns the job
-- as it then stands.
local function main(ref, token, ticket_number)
  local job = load_job(ref)
  if not job then return job_reply(ref) end

  if job.place == 'held' and job.token == token then
    -- A claim may have been granted, but the worker did not act on it.
    uncount(tenant_of(ref), job)
    if job.status == 'running' then job.attempts = job.attempts - 1 end
    if job.attempts == 0 then job.started, job.worker = nil, nil end
    if job.cancel then
      finalize(ref, job, {status = 'canceled'})
    else
      requeue(ref, job, 0)
    end
  elseif job.ticket == tonumber(ticket_number) then
    -- The worker's take may still be on its way. A new ticket makes that take stale.
    requeue(ref, job, 0)
  end
  return job_reply(ref)
end
