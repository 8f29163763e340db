-- Takes back a job that could not start, to try again after a back-off. After too
-- many such setbacks it stores the result instead. Returns the job as it then stands.
local function main(ref, token, result)
  local job = load_held_job(ref, token)
  if not job then return job_reply(ref) end

  job.setbacks = (job.setbacks or 0) + 1
  if job.setbacks < MAX_SETBACKS then
    requeue(ref, job, backoff(job.setbacks))
  else
    finalize(ref, job, {status = 'error', result = result})
  end
  return job_reply(ref)
end
