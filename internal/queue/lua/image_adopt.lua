-- Records a blob as the fleet's image for a key, unless the key has one.
-- Returns the digest that holds. An image's blob stays pinned.
local key, tenant, digest = unpack(ARGV)

if missing_blob(tenant, digest) then return false end
if call('HSETNX', 'sandq:images', key, digest) == 1 then pin_blobs(tenant, digest, 1) end
return call('HGET', 'sandq:images', key)
