-- Creates a batch, or returns the first one with its id.
local batch, fingerprint, head, stem = unpack(ARGV)
local key, tenant, id = batch_key(batch), split(batch)

local refusal = batch_refusal(batch)
if refusal == 'unknown' then
  call('HSET', key, 'v', FORMAT, 'fingerprint', fingerprint, 'head', head, 'stem', stem, 'created', now)
  call('ZADD', 'sandq:batches:' .. tenant, call('INCR', 'sandq:sequence'), id)
  call('ZADD', 'sandq:batch-starts', now, batch)
  changed[batch] = true
elseif refusal then
  return {refusal}
elseif call('HGET', key, 'fingerprint') ~= fingerprint then
  return {'conflict'}
end
return reply({'ok'})
