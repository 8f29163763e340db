-- Makes an object the content of a blob, unless the blob has a sound one. The caller
-- names the object that it found broken, if any. Returns 0 if a new blob would take
-- its tenant past max_bytes, unless that is 0.
local function main(name, object, size, broken_object, max_bytes)
  local tenant = split_ref(name)
  local key = keys.Blob(name)
  max_bytes = tonumber(max_bytes)

  local current = call('HGET', key, 'object')
  if not current then
    if max_bytes > 0 and (call('HGET', keys.StoredBytes, tenant) or 0) + size > max_bytes then
      call('ZADD', keys.Trash, now, object)
      return 0
    end
    increment_later(keys.StoredBytes, tenant, size)
  end
  if not current or current == broken_object then
    call('HSET', key, 'object', object, 'size', size)
    call('HSETNX', key, 'pins', 0)
    call('ZREM', keys.Trash, object)
    if current then call('ZADD', keys.Trash, now, current) end
  elseif current ~= object then
    call('ZADD', keys.Trash, now, object)
  end
  touch_blob(name)
  return 1
end
