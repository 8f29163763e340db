-- Notes a worker on the job of a ticket, and returns the job with its spec.
local function main(ref, ticket_number, incarnation, token)
  local job = take_job(ref, ticket_number, incarnation, token)
  if not job then return false end
  save_job(ref, job)
  return call('HMGET', keys.Job(ref), 'meta', 'head', 'spec')
end
