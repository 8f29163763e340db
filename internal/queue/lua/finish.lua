-- Takes a worker's last word on a job that it holds, and returns the job as it
-- then stands. The word is a final status, "setback" or "release".
local ref, token, word, result, blobs, output_lost, ticket = unpack(ARGV)

local job = owned(ref, token)
if not job then
  -- The worker's take may still be on its way. A new ticket makes that one stale.
  local untaken = word == 'release' and load(ref)
  if untaken and untaken.ticket == tonumber(ticket) then requeue(ref, untaken, 0) end
  return reply(record(ref))
elseif word == 'release' then
  -- The worker never started it, even if it sent a claim that was granted.
  if job.status == 'running' then job.attempts = job.attempts - 1 end
  if job.attempts == 0 then job.started, job.worker = nil, nil end
  if job.cancel then finalize(ref, job, 'canceled') else requeue(ref, job, 0) end
elseif word == 'setback' then
  set_back(ref, job, result)
elseif word == 'lost' then
  lose(ref, job, result)
else
  if job.batch and output_lost == '1' then
    job.output_lost = true
    tally(batch_key(job.batch), 'output_lost', 1)
  end
  finalize(ref, job, word, result)
end
if is_final(job) then keep_blobs(ref, blobs) end
return reply(record(ref))
