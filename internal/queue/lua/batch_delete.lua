-- Begins to delete a batch that has had nothing to do since the given time. batch_work.lua does the rest.
local function main(batch, idle_before)
  local refusal = batch_refusal(batch)
  if refusal then return {refusal} end
  local idle_since = call('HGET', keys.Batch(batch), 'rested')
  if not idle_since or tonumber(idle_since) > tonumber(idle_before) then return {'in use'} end
  expire_batch(batch)
  call('HSET', keys.Batch(batch), 'deleted', 1)
  return {'ok'}
end
