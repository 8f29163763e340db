-- Creates a batch, unless the same one exists.
local function main(batch, fingerprint, head, row_prefix)
  local tenant, id = split_ref(batch)
  local key = keys.Batch(batch)

  local refusal = batch_refusal(batch)
  if refusal == 'unknown' then
    call('HSET', key, 'v', FORMAT, 'fingerprint', fingerprint, 'head', head, 'stem', row_prefix, 'created', now)
    call('ZADD', keys.TenantBatches(tenant), call('INCR', keys.Sequence), id)
    charge_record(tenant, key, #head)
    deferred.dirty_batches[batch] = true
  elseif refusal then
    return {refusal}
  elseif call('HGET', key, 'fingerprint') ~= fingerprint then
    return {'conflict'}
  end
  return {'ok'}
end
