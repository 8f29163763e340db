-- Cancels a job that waits, or asks the worker to kill one that runs. Returns the
-- job, and the incarnation that held it.
local function main(ref)
  local job = load_job(ref)
  if not job then return false end
  local holder = job.holder or ''
  cancel_job(ref, job)
  return {job_reply(ref), holder}
end
