-- Forgets the jobs and blobs whose retention has passed. Returns 1 if there may
-- be more to do.
local cutoff = now - tonumber(ARGV[1])

local refs = due('sandq:finished', cutoff)
for _, ref in ipairs(refs) do
  local tenant, id = split(ref)
  release_blobs(tenant, call('HGET', job_key(ref), 'kept'))
  call('DEL', job_key(ref))
  call('ZREM', 'sandq:jobs:' .. tenant, id)
  call('ZREM', 'sandq:outbox', ref)
  call('ZREM', 'sandq:finished', ref)
end

local names = due('sandq:blobs', cutoff)
for _, name in ipairs(names) do
  local blob = call('HMGET', blob_key(name), 'object', 'pins')
  if tonumber(blob[2]) == 0 then
    call('DEL', blob_key(name))
    call('ZADD', 'sandq:trash', now, blob[1])
  end
  -- A pinned blob comes back to this list when a pin is taken away.
  call('ZREM', 'sandq:blobs', name)
end

return math.max(#refs, #names) == STEP and 1 or 0
