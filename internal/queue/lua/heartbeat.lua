-- Keeps an incarnation alive. Returns the jobs that it should kill, the current
-- template revisions and its sessions that have changed, or nothing if it has
-- been declared dead.
local incarnation, draining, low_disk, sessions_full = unpack(ARGV)

if not is_alive(incarnation) then return false end
call('ZADD', 'sandq:workers', now, incarnation)
local was = call('HMGET', worker_key(incarnation), 'slots', 'draining', 'low_disk', 'sessions_full', 'id')
if was[4] ~= sessions_full then call('HSET', worker_key(incarnation), 'sessions_full', sessions_full) end
if was[2] ~= draining or was[3] ~= low_disk then
  call('HSET', worker_key(incarnation), 'draining', draining)
  offer(incarnation, draining == '1' and 0 or tonumber(was[1]), tonumber(low_disk))
end
return reply({
  call('SMEMBERS', 'sandq:cancels:' .. incarnation), call('HVALS', 'sandq:templates'), call('SRANDMEMBER', 'sandq:dirty:' .. was[5], STEP),
})
