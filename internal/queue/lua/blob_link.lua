-- Makes a blob pin its parts, unless it does already.
local function main(name, parts)
  local tenant, digest = split_ref(name)
  local key = keys.Blob(name)
  if call('HEXISTS', key, 'parts') == 1 then return {'ok'} end
  local missing = missing_blob(tenant, digest .. ' ' .. parts)
  if missing then return {'missing', missing} end
  pin_blobs(tenant, parts)
  refund_record(tenant, key)
  charge_record(tenant, key, #parts)
  call('HSET', key, 'parts', parts)
  return {'ok'}
end
