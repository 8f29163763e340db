-- Deletes the output, report and files of final jobs. The jobs stay, so their ids are still taken.
--
-- job_list has three items for each job: its ref, its time of creation, and its result without those.
local function main(job_list)
  for i = 1, #job_list, 3 do
    local ref, created, result = unpack(job_list, i, i + 2)
    local job = load_job(ref)
    if job and job.created == tonumber(created) and not job.deleted then
      local tenant = split_ref(ref)
      local key = keys.Job(ref)
      local outputs = call('HGET', key, 'kept') or ''
      -- A full Redis lets a script go on once it has deleted something.
      call('HDEL', key, 'kept')
      discard_outputs(tenant, outputs)
      if job.object then trash_object(job.object) end
      charge_job(tenant, job, #result - call('HSTRLEN', key, 'result') - #outputs)
      job.deleted, job.object = true, nil
      call('HSET', key, 'meta', cmsgpack.pack(job), 'result', result)
      call('ZREM', keys.OutputExpiries, ref)
    end
  end
  return 1
end
