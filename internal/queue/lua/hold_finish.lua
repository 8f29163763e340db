-- Stores the result of a job that the token holds, and returns the job as it then stands.
-- The object has the attempt's output, and is empty if there is none.
local function main(ref, token, status, result, object, output_lost, slot_us, cpu_us)
  local tenant = split_ref(ref)
  local job = load_held_job(ref, token)
  if not job then
    -- An object that an earlier try of this call has kept is no longer among the trash.
    if object ~= '' then call('ZADD', keys.Trash, 'XX', now, object) end
    return job_reply(ref)
  end

  add_usage(tenant, 'slot_us', tonumber(slot_us))
  add_usage(tenant, 'cpu_us', tonumber(cpu_us))
  if object ~= '' and status == 'lost' and may_run_again(job) then
    trash_object(object)
  elseif object ~= '' then
    job.object = object
    keep_object(tenant, object)
  end

  if status == 'lost' then
    lose_attempt(ref, job, result)
  else
    if job.batch and output_lost == '1' then
      job.output_lost = true
      increment_later(keys.Batch(job.batch), 'output_lost', 1)
    end
    finalize(ref, job, {status = status, result = result})
  end
  return job_reply(ref)
end
