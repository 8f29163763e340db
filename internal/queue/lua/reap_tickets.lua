-- Replaces the tickets and doorbell tokens of one lane that were lost on their
-- way to a worker. Returns 1 if there may be more to do.
local lane = ARGV[1]

-- Tickets that no worker can take would count against their tenants' caps.
if lane ~= session_lane(string.sub(lane, 2)) and call('HEXISTS', 'sandq:slots', group_of(lane)) == 0 then
  for _, ref in ipairs(call('ZRANGE', 'sandq:ticketed:' .. lane, 0, STEP - 1)) do requeue(ref, load(ref), 0) end
end

local refs = due('sandq:ticketed:' .. lane, now)
for _, ref in ipairs(refs) do
  local job = load(ref)
  if ticket_is_pending(job) then
    call('ZADD', 'sandq:ticketed:' .. lane, now + TICKET_CHECK, ref)
  else
    issue_ticket(ref, job)
    save(ref, job)
  end
end

local bell = 'sandq:bell:' .. lane
local short = call('LLEN', queue_key(lane, 'pending')) - call('LLEN', bell)
for _ = 1, math.min(short, STEP) do call('LPUSH', bell, 1) end
if short < 0 then call('RPOP', bell, -short) end

stirred[lane] = true
return reply(#refs == STEP and 1 or 0)
