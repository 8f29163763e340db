-- Grants the one right to start a job. Returns the attempt's number, or 0.
-- Given a ticket's number and an incarnation, it first takes the job.
local ref, token, number, incarnation = unpack(ARGV)

local job
if number then job = take(ref, number, incarnation, token) else job = owned(ref, token) end
if not job or not is_alive(job.holder) or is_called_off(ref, job) then return reply(0) end
if job.status == 'queued' then
  set_status(job, 'running')
  job.attempts, job.started = job.attempts + 1, now
  job.worker = call('HGET', worker_key(job.holder), 'id')
  if job.deadline then call('ZREM', 'sandq:deadlines', ref) end
  if job.background then
    call('ZREM', session_key(job.session, 'line'), select(2, split(ref)))
    jostled[job.session] = true
  end
  save(ref, job)
end
return reply(job.attempts)
