-- Gives a name to the blob of an image, in place of any that had it.
local function main(name, record, tenant, digest, max_imports)
  if missing_blob(tenant, digest) then return {'missing', digest} end
  local is_new = call('HEXISTS', keys.Imports, name) == 0
  if is_new and call('HLEN', keys.Imports) >= tonumber(max_imports) then return {'full'} end
  call('HSET', keys.Imports, name, record)
  return {'ok'}
end
