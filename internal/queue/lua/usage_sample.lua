-- Brings today's session time and stored bytes of some tenants up to date.
local function main(tenant_list)
  for _, tenant in ipairs(tenant_list) do
    note_stored_peak(tenant, stored_bytes(tenant))
    if call('EXISTS', keys.LiveSessions(tenant)) == 1 then add_session_time(tenant) end
  end
  return 1
end
