-- Lets those of some temporary blobs go at once that still wait for their first pin.
local function main(name_list)
  for _, name in ipairs(name_list) do call('ZADD', keys.TemporaryBlobs, 'XX', now, name) end
  return 1
end
