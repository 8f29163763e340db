-- Drops the events up to a number, and returns the next ones. Only the caller that
-- has the lease gets any, so that they are published in order.
local function main(caller, published_up_to, lease_us)
  local lease_end = now + tonumber(lease_us)
  call('ZREMRANGEBYSCORE', keys.SessionEvents, '-inf', published_up_to)

  local owner, owned_until = unpack(call('HMGET', keys.SessionEventLease, 'caller', 'until'))
  if owner and owner ~= caller then
    owned_until = tonumber(owned_until)
    -- A lease that would outlast a new one dates from before the clock was set back.
    if owned_until > now and owned_until <= lease_end then return {} end
  end

  local events = call('ZRANGE', keys.SessionEvents, 0, STEP - 1)
  if #events > 0 then
    call('HSET', keys.SessionEventLease, 'caller', caller, 'until', lease_end)
  elseif owner then
    call('DEL', keys.SessionEventLease)
  end
  return events
end
