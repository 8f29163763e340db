-- What the operator has set for each tenant.

-- share_cache only saves reads.
local share_cache = {}

-- share_of returns a tenant's weight, cap and quotas.
local function share_of(tenant)
  if not share_cache[tenant] then
    local found = call('HMGET', keys.Shares, tenant, '*')
    local packed = found[1] or found[2]
    share_cache[tenant] = packed and cmsgpack.unpack(packed) or {weight = 1}
  end
  return share_cache[tenant]
end

local function quota_refusal(tenant, quota) return {'quota', quota, format_int(share_of(tenant)[quota])} end

local function at_cap(tenant)
  local cap = share_of(tenant).max_running
  return cap and (tonumber(call('HGET', keys.Active, tenant)) or 0) >= cap
end
