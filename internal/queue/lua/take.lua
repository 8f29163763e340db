-- Notes a worker on the job of a ticket, and returns the job.
local ref, number, incarnation, token = unpack(ARGV)

local job = take(ref, number, incarnation, token)
if not job then return reply(false) end
save(ref, job)
return reply(call('HMGET', job_key(ref), 'meta', 'head', 'spec'))
