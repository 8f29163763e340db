-- Cancels a job that waits, or asks the worker of one that runs. Returns the
-- job, and the incarnation that held it.
local ref = ARGV[1]

local job = load(ref)
if not job then return false end
local holder = job.holder or ''
cancel(ref, job)
return reply({record(ref), holder})
