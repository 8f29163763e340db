-- Notes a worker on the job of a ticket, and returns the job.
local ref, number, incarnation, token = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local job = owned(ref, token)
if not job then
  job = load(ref)
  if not job or job.ticket ~= number or not is_alive(incarnation) or is_called_off(ref, job) then return reply(false) end
  void_ticket(ref, job)
  stirred[job.lane] = true
  job.place, job.holder, job.token = 'held', incarnation, token
  call('SADD', 'sandq:held:' .. incarnation, ref)
  save(ref, job)
end
return reply(call('HMGET', job_key(ref), 'meta', 'head', 'spec'))
