-- Notes an object that is about to be written. It is trash after the given time,
-- unless it has become a blob by then.
local function main(object, trash_after_us)
  call('SADD', keys.Objects, object)
  return call('ZADD', keys.Trash, now + tonumber(trash_after_us), object)
end
