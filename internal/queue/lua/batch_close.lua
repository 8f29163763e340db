-- Closes a batch. If asked to, it also begins to cancel it, and batch_work.lua does the rest.
local function main(batch, cancel)
  local key = keys.Batch(batch)

  local refusal = batch_refusal(batch)
  if refusal then return {refusal} end
  local closed, idle_since, canceled = unpack(call('HMGET', key, 'closed', 'rested', 'canceled'))
  local finished = closed and idle_since
  if finished or canceled then return {'ok'} end

  if not closed then
    call('HSET', key, 'closed', 1)
    call('HDEL', key, 'rested')
  end
  if cancel == '1' then
    call('HSET', key, 'canceled', 1, 'swept', 0)
    call('HDEL', key, 'retrying')
    call('SADD', keys.BatchWork, batch)
  end
  deferred.dirty_batches[batch] = true
  return {'ok'}
end
