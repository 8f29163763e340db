-- Sets the size of the object store. It also sums up what is used, which format 1 did not record.
local function main(limit)
  local used = 0
  for _, bytes in ipairs(call('HVALS', keys.StoredBytes)) do used = used + tonumber(bytes) end
  call('HSET', keys.Store, 'limit', limit, 'used', format_int(used))
  return 1
end
