-- Takes back an unclaimed job, to wait again after a pause that is not held against it.
local ref, token, pause = ARGV[1], ARGV[2], tonumber(ARGV[3])

local job = owned(ref, token)
if job and job.status == 'queued' then requeue(ref, job, pause * SECOND) end
return reply(1)
