-- Begins a round of retries, for the rows that have no verdict by now.
-- batch_work goes on.
local batch, round = ARGV[1], tonumber(ARGV[2])
local key = batch_key(batch)

local refusal = batch_refusal(batch)
if refusal then return {refusal} end
local last = tonumber(call('HGET', key, 'round')) or 0
if round <= last then return {'ok'} end
if call('HEXISTS', key, 'canceled') == 1 then return {'closed'} end
if round > last + 1 then return {'round'} end

call('HSET', key, 'round', round)
local rows = call('LLEN', batch_key(batch, 'retryable'))
if rows > 0 then
  call('HSET', key, 'retrying', rows)
  call('SADD', 'sandq:batch-work', batch)
  changed[batch] = true
end
return reply({'ok'})
