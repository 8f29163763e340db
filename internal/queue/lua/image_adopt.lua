-- Records a blob as the fleet's image for a key, unless the key has one. Returns the
-- digest that the key then has.
local function main(image_key, tenant, digest)
  if missing_blob(tenant, digest) then return false end
  call('HSETNX', keys.Images, image_key, digest)
  return call('HGET', keys.Images, image_key)
end
