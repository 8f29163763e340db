-- Closes a batch. To cancel it as well is only begun here: batch_work goes on.
local batch, canceling = ARGV[1], ARGV[2] == '1'
local key = batch_key(batch)

local refusal = batch_refusal(batch)
if refusal then return {refusal} end
local closed, rested, canceled = unpack(call('HMGET', key, 'closed', 'rested', 'canceled'))
if closed and rested or canceled then return {'ok'} end

if not closed then
  call('HSET', key, 'closed', 1)
  call('HDEL', key, 'rested')
end
if canceling then
  call('HSET', key, 'canceled', 1, 'swept', 0)
  call('HDEL', key, 'retrying')
  call('SADD', 'sandq:batch-work', batch)
end
changed[batch] = true
return reply({'ok'})
