-- Forgets objects that have been deleted, and gives their room back.
local function main(object_list)
  for _, object in ipairs(object_list) do
    call('ZREM', keys.Trash, object)
    call('SREM', keys.Objects, object)
    local tenant, bytes = object_charge(object)
    if tenant then
      call('HDEL', keys.ObjectCharges, object)
      add_stored(tenant, -bytes)
    end
  end
  return 1
end
