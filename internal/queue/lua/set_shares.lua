-- Replaces the weights and caps of all tenants. Arguments are pairs of a tenant
-- and its share.
local before = call('HKEYS', 'sandq:shares')
call('DEL', 'sandq:shares')
for i = 1, #ARGV, 2 do call('HSET', 'sandq:shares', ARGV[i], ARGV[i + 1]) end
for _, tenant in ipairs(before) do uncap(tenant) end
return reply(1)
