-- Notes that a job has ended, and that its worker waits for room for its output. Its tenant
-- starts no other job meanwhile, and is no longer charged for its slots.
local function main(ref, token)
  local job = load_held_job(ref, token)
  if not job or job.awaits_room then return 1 end
  local tenant = split_ref(ref)
  uncount(tenant, job)
  job.awaits_room = true
  increment_later(keys.Store, 'waiting:' .. tenant, 1)
  save_job(ref, job)
  return 1
end
