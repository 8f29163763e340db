-- Returns the session that has this id, or else the live one that has this key, or
-- else a new one. If the spec is empty, it makes none.

-- reuse_session returns the reply for a session that exists, which is then neither parked nor paused.
local function reuse_session(ref, session)
  if not session.ended and (session.parked or session.paused) then
    unpark_session(ref, session)
    resume_session(ref, session)
    save_session(ref, session, 'acquired')
  end
  return session_reply(ref, session)
end

-- A tenant gets another session while it has fewer than this multiple of the places that are free.
local SESSION_RATIO = 4

-- session_places returns a worker's id, how many sessions it may hold, and how many more it has room
-- for. It returns nothing unless the worker takes sessions of the group.
local function session_places(incarnation, group, tenant)
  local worker, its_group, max_sessions, draining, faulty, full_for =
    unpack(call('HMGET', keys.Worker(incarnation), 'id', 'group', 'max_sessions', 'draining', 'sessions_full', 'full_for'))
  if its_group ~= group or draining == '1' or not max_sessions or max_sessions == '0' then return nil end
  max_sessions = tonumber(max_sessions)
  local at_memory_share = string.find(' ' .. (full_for or '') .. ' ', ' ' .. tenant .. ' ', 1, true)
  if faulty == '1' or at_memory_share then return worker, max_sessions, 0 end
  return worker, max_sessions, math.max(max_sessions - call('SCARD', keys.HostedSessions(worker)), 0)
end

local function parked_sessions_of(tenant) return call('ZRANGEBYSCORE', keys.LiveSessions(tenant), '-inf', '(+inf', 'LIMIT', 0, STEP) end

-- assign_worker gives a new session the emptiest worker of its group. If all are full, or the tenant
-- has its share of them, it evicts the oldest parked session and takes its place. It first tries
-- over_quota, which is a parked session that must go in any case, or nil. It returns a refusal, if any.
local function assign_worker(new, tenant, over_quota)
  local candidates = {}
  local emptiest, most_room, all_free = nil, 0, 0
  for _, incarnation in ipairs(call('ZRANGE', keys.Heartbeats, 0, -1)) do
    local worker, places, free = session_places(incarnation, new.group, tenant)
    if worker then
      candidates[worker] = true
      all_free = all_free + free
      if free / places > most_room then emptiest, most_room = worker, free / places end
    end
  end
  local own = tonumber(call('HGET', keys.SessionsByTenant(new.group), tenant)) or 0
  if own < SESSION_RATIO * all_free then
    new.worker = emptiest
    return nil
  end

  -- While there is room for others, a tenant that has its share evicts only its own sessions.
  local parked = emptiest and parked_sessions_of(tenant) or call('ZRANGE', keys.ParkedSessions(new.group), 0, STEP - 1)
  if over_quota then table.insert(parked, 1, over_quota) end
  for _, ref in ipairs(parked) do
    local session = load_session(ref)
    if candidates[session.worker] then
      new.worker = session.worker
      new.evicted = ref
      end_session(ref, session, 'evicted')
      return nil
    end
  end
  if emptiest then return 'session share' end
  return next(candidates) and 'full' or 'unserved'
end

local function store_session(ref, new, head, spec)
  local tenant, id = split_ref(ref)
  new.created = now
  new.starting = true
  new.reason = 'created'
  new.expires = new.ttl and now + new.ttl
  new.ttl = nil
  new.counted = true
  increment_later(keys.SessionsByTenant(new.group), tenant, 1)
  add_session_time(tenant)
  charge_record(tenant, keys.Session(ref), #head + #spec + 2 * #(new.key or ''))
  pin_blobs(tenant, new.blob)
  count_revision_user(new.revision, 1)
  if new.key then call('HSET', keys.SessionsByKey(tenant), new.key, id) end
  call('HSET', keys.Session(ref), 'head', head, 'spec', spec)
  call('ZADD', keys.TenantSessions(tenant), call('INCR', keys.Sequence), id)
  call('SADD', keys.HostedSessions(new.worker), ref)
  call('SADD', keys.Lanes, session_lane(new.worker))
  notify_worker(ref, new)
  save_session(ref, new)
end

local function main(ref, meta, head, spec, exclusive)
  local tenant = split_ref(ref)
  local new = cmsgpack.unpack(meta)

  local same_id = current_session(ref)
  if same_id then
    if same_id.fingerprint ~= new.fingerprint then return {'conflict'} end
    return reuse_session(ref, same_id)
  end

  local id_with_key = new.key and call('HGET', keys.SessionsByKey(tenant), new.key)
  if id_with_key then
    local ref_with_key = tenant .. ':' .. id_with_key
    local same_key = current_session(ref_with_key)
    if same_key and not same_key.ended then
      local other_template = new.template and new.template ~= same_key.template
      local other_image = new.image and new.image ~= same_key.image
      if other_template or other_image or exclusive == '1' then return {'key'} end
      return reuse_session(ref_with_key, same_key)
    end
    new.replaced = id_with_key
  end

  if spec == '' then return {'unknown'} end
  if missing_blob(tenant, new.blob or '') then return {'missing', new.blob} end

  -- At its quota, a tenant's own oldest parked session makes way.
  local over_quota
  local max_sessions = share_of(tenant).max_sessions
  if max_sessions and call('ZCARD', keys.LiveSessions(tenant)) >= max_sessions then
    over_quota = parked_sessions_of(tenant)[1]
    if not over_quota then return quota_refusal(tenant, 'max_sessions') end
  end
  local refusal = assign_worker(new, tenant, over_quota)
  if refusal then return {refusal} end
  if over_quota and over_quota ~= new.evicted then end_session(over_quota, load_session(over_quota), 'evicted') end

  store_session(ref, new, head, spec)
  return session_reply(ref, new)
end
