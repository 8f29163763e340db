-- Records a blob as the fleet's image for a key, unless the key has one.
-- Returns the digest that holds.
local key, tenant, digest = unpack(ARGV)

if missing_blob(tenant, digest) then return false end
call('HSETNX', 'sandq:images', key, digest)
return call('HGET', 'sandq:images', key)
