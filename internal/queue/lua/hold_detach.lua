-- Leaves a background job that runs on to the next incarnation of its worker.
local function main(ref, token, incarnation)
  local job = load_held_job(ref, token)
  if not job or job.holder ~= incarnation then return 1 end
  local session = load_session(job.session)
  if session and not session.ended and session.worker == job.worker then change_holder(ref, job, interim_holder(job.worker)) end
  return 1
end
