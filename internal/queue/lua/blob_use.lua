-- Returns a blob's object and size, and renews its retention.
local function main(name)
  local object, size = unpack(call('HMGET', keys.Blob(name), 'object', 'size'))
  if not object then return false end
  touch_blob(name)
  return {object, size}
end
