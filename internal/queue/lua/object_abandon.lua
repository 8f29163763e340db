-- Makes an object that was begun, and has no owner, trash at once.
local function main(object)
  return call('ZADD', keys.Trash, 'XX', now, object)
end
