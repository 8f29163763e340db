-- Stores the result of a job that the token holds, and returns the job as it then stands.
local function main(ref, token, status, result, output_digests, output_lost)
  local job = load_held_job(ref, token)
  if not job then return job_reply(ref) end

  if status == 'lost' then
    lose_attempt(ref, job, result)
  else
    if job.batch and output_lost == '1' then
      job.output_lost = true
      increment_later(keys.Batch(job.batch), 'output_lost', 1)
    end
    finalize(ref, job, {status = status, result = result})
  end
  -- The blobs of its output files and report must stay for as long as the job does.
  if is_final(job) then pin_outputs(ref, output_digests) end
  return job_reply(ref)
end
