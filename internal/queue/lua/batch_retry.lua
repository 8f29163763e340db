-- Begins a round of retries, for the rows that have ended without a verdict by now.
-- batch_work.lua does the rest.
local function main(batch, round)
  local key = keys.Batch(batch)
  round = tonumber(round)

  local refusal = batch_refusal(batch)
  if refusal then return {refusal} end
  local last_round = tonumber(call('HGET', key, 'round')) or 0
  if round <= last_round then return {'ok'} end
  if call('HEXISTS', key, 'canceled') == 1 then return {'closed'} end
  if round > last_round + 1 then return {'round'} end

  call('HSET', key, 'round', round)
  local rows = call('LLEN', keys.BatchRetryable(batch))
  if rows > 0 then
    call('HSET', key, 'retrying', rows)
    call('SADD', keys.BatchWork, batch)
    deferred.dirty_batches[batch] = true
  end
  return {'ok'}
end
