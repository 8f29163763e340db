-- flush_deferred runs after main, which must have saved every job that it changed.
-- The order matters: a step may add to the work of later ones, or read what earlier
-- ones wrote.
local function flush_deferred()
  for ref in pairs(deferred.dirty_sessions) do advance_session(ref, deferred.used_sessions[ref]) end
  for _, write in ipairs(deferred.writes) do call(unpack(write)) end
  for _, backlog in pairs(deferred.maybe_empty) do drop_turns_if_empty(backlog.lane, backlog.tenant, backlog.flow) end
  for _, lane in ipairs(deferred.preferred_lanes) do fill_lanes(lane) end
  for lane in pairs(deferred.dirty_lanes) do fill_lanes(lane) end
  for group, accounts in pairs(deferred.dirty_accounts) do
    for tenant, account in pairs(accounts) do call('HSET', keys.TimeAccounts(group), tenant, cmsgpack.pack(account)) end
  end
  flush_job_counts()
  for key, fields in pairs(deferred.increments) do
    for field, change in pairs(fields) do
      if change ~= 0 then
        local value = call('HINCRBY', key, field, format_int(change))
        if value == 0 then call('HDEL', key, field) end
      end
    end
  end
  for batch in pairs(deferred.dirty_batches) do update_idle_time(batch) end
end
