-- Replaces the record of a token that exists. A full Redis lets a script go on
-- once it has written, and it always allows a deletion, so that comes first.
local function main(id, record, edition)
  local existed = call('HDEL', keys.Tokens, id) == 1
  if existed then call('HSET', keys.Tokens, id, record) end
  call('SET', keys.TokenEdition, edition)
  return 1
end
