-- Drops the events up to a number, and lends the next ones to one caller at a
-- time, so that they are published in order.
local caller, published, loan = ARGV[1], ARGV[2], tonumber(ARGV[3])

call('ZREMRANGEBYSCORE', 'sandq:session-events', '-inf', published)
local lender, ends = unpack(call('HMGET', 'sandq:session-herald', 'caller', 'until'))
if lender and lender ~= caller and tonumber(ends) > now and tonumber(ends) <= now + loan then return {} end
local events = call('ZRANGE', 'sandq:session-events', 0, STEP - 1)
if #events > 0 then
  call('HSET', 'sandq:session-herald', 'caller', caller, 'until', now + loan)
elseif lender then
  call('DEL', 'sandq:session-herald')
end
return events
