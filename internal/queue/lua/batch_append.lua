-- Adds rows to a batch: all of them or none. Each row is four arguments.
local batch = ARGV[1]
local key, tenant = batch_key(batch), split(batch)

local refusal = batch_refusal(batch)
if refusal then return {refusal} end
local closed, stem = unpack(call('HMGET', key, 'closed', 'stem'))

local fresh = {}
for i = 2, #ARGV, 4 do
  local job = cmsgpack.unpack(ARGV[i])
  local row = row_name(job)
  local first, missing = load(stem .. row), missing_blob(tenant, ARGV[i + 3])
  if first then
    if first.fingerprint ~= job.fingerprint then return {'conflict', row} end
  elseif closed then
    return {'closed', row}
  elseif missing then
    return {'missing', row, missing}
  else
    fresh[#fresh + 1] = {job = job, row = row, at = i}
  end
end

for _, new in ipairs(fresh) do
  accept(stem .. new.row, new.job, unpack(ARGV, new.at + 1, new.at + 3))
  later('ZADD', batch_key(batch, 'lines'), new.row, new.row)
end
return reply({'ok'})
