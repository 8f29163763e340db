-- Deletes a blob that nothing pins, unless it was used after the given time. Returns its size.
local function main(name, used_before)
  local object, size, pins = unpack(call('HMGET', keys.Blob(name), 'object', 'size', 'pins'))
  if not object then return {'unknown'} end
  local last_use = tonumber(call('ZSCORE', keys.BlobUses, name)) or 0
  if pins ~= '0' or last_use > tonumber(used_before) then return {'in use'} end
  forget_blob(name)
  return {'ok', size}
end
