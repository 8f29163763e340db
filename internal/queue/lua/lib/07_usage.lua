-- What each tenant has used, by day. A day is a number of days since 1970, in UTC.

local function usage_key() return keys.Usage(format_int(math.floor(now / SECOND / 86400))) end

local function add_usage(tenant, what, amount) increment_later(usage_key(), tenant .. ':' .. what, amount) end

-- note_stored_peak keeps the most that a tenant has stored today.
local function note_stored_peak(tenant, bytes)
  local field = tenant .. ':stored_bytes'
  if bytes > (tonumber(call('HGET', usage_key(), field)) or 0) then call('HSET', usage_key(), field, format_int(bytes)) end
end

-- add_session_time counts the time of a tenant's live sessions since its last call. It
-- must be called before their number changes.
local function add_session_time(tenant)
  local since = tonumber(call('HGET', keys.SessionTimeCounted, tenant)) or now
  add_usage(tenant, 'session_us', call('ZCARD', keys.LiveSessions(tenant)) * math.max(now - since, 0))
  call('HSET', keys.SessionTimeCounted, tenant, now)
end
