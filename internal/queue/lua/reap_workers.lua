-- Declares silent workers dead and deals with their jobs and sessions.
-- Returns 1 if there may be more to do, and the ids of the workers.
local expiry, grace = tonumber(ARGV[1]), tonumber(ARGV[2])

-- A gap between passes may be an outage of Redis, during which no worker could
-- be heard. Each then gets one full expiry to come back.
local watch = call('HMGET', 'sandq:watch', 'last', 'since')
local gap, since = now - (tonumber(watch[1]) or 0), tonumber(watch[2])
if gap > expiry / 2 or gap < 0 then since = now end
if gap > expiry / 8 or gap < 0 then call('HSET', 'sandq:watch', 'last', now, 'since', since) end

local ids = {}
if now - since >= expiry then
  for _, incarnation in ipairs(due('sandq:workers', now - expiry)) do
    ids[#ids + 1] = call('HGET', worker_key(incarnation), 'id')
    fence(incarnation)
  end
end
local dead = call('SRANDMEMBER', 'sandq:dead')
if dead then bury(dead) end
local absent = not dead and now - since >= grace and due('sandq:absent', now - grace)[1]
if absent then give_up(absent) end
return reply({(dead or absent) and 1 or 0, ids})
