-- Makes an object the content of a blob, unless the blob has a sound one. The
-- caller names the object that it found broken, if any.
local name, object, size, broken = unpack(ARGV)

local present = call('HGET', blob_key(name), 'object')
if not present or present == broken then
  call('HSET', blob_key(name), 'object', object, 'size', size)
  call('HSETNX', blob_key(name), 'pins', 0)
  call('ZREM', 'sandq:trash', object)
  if present then call('ZADD', 'sandq:trash', now, present) end
elseif present ~= object then
  call('ZADD', 'sandq:trash', now, object)
end
touch_blob(name)
return 1
