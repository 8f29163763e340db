-- Returns a blob's object and size, and renews its retention.
local name = ARGV[1]

local blob = call('HMGET', blob_key(name), 'object', 'size')
if not blob[1] then return false end
touch_blob(name)
return blob
