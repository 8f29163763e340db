-- Accepts a job, or returns the first one with its id.
local ref, seed, head, spec, blobs = unpack(ARGV)
local job, tenant = cmsgpack.unpack(seed), split(ref)

local first = load(ref)
if first then
  if first.fingerprint ~= job.fingerprint then return {'conflict'} end
  return {'ok', record(ref)}
end
local missing = missing_blob(tenant, blobs)
if missing then return {'missing', missing} end

return reply({'ok', {accept(ref, job, head, spec, blobs), head}})
