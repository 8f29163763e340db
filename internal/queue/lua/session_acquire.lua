-- Returns the session that has this id, or else the live one that has this key, or
-- else a new one. If the spec is empty, it makes none.

-- reuse_session returns the reply for a session that exists, which is then neither parked nor paused.
local function reuse_session(ref, session, clocks)
  if not session.ended then
    unpark_session(ref, session)
    use_session(ref, session)
    set_clocks(ref, session, clocks)
    save_session(ref, session, 'acquired')
    deferred.dirty_sessions[ref] = true
  end
  return session_reply(ref, session)
end

local function is_same_kind(new, old)
  return (not new.template or new.template == old.template) and (not new.image or new.image == old.image)
end

-- inherit_clocks gives a session those of the lost one that it restores. A TTL that has run out is left behind.
local function inherit_clocks(new, old)
  new.idle, new.on_idle = old.idle, old.on_idle
  if old.hibernate_after or old.expires and old.expires <= now then return end
  new.hibernate_after, new.expires = nil, old.expires
end

local function store_session(ref, new, head, spec, worker)
  local tenant, id = split_ref(ref)
  new.created = now
  new.used = now
  new.saved = new.blob and (new.restored or now)
  new.reason = 'created'
  charge_record(tenant, keys.Session(ref), #head + #spec + 2 * #(new.key or ''))
  pin_blobs(tenant, new.blob)
  count_revision_user(new.revision, 1)
  if new.key then call('HSET', keys.SessionsByKey(tenant), new.key, id) end
  call('HSET', keys.Session(ref), 'head', head, 'spec', spec)
  call('ZADD', keys.TenantSessions(tenant), call('INCR', keys.Sequence), id)
  occupy_place(ref, new, worker)
  save_session(ref, new)
end

-- restores is the id of the checkpoint that the spec is from, if any. evicted is a session that was
-- asked to hibernate for this one, and freed_on is the worker that it was on. Both may be empty.
local function main(ref, meta, clocks, head, spec, exclusive, restores, evicted, freed_on)
  local tenant = split_ref(ref)
  local new = cmsgpack.unpack(meta)
  clocks = cmsgpack.unpack(clocks)

  local same_id = current_session(ref)
  if same_id then
    if same_id.fingerprint ~= new.fingerprint then return {'conflict'} end
    return reuse_session(ref, same_id, clocks)
  end

  local checkpoint
  new.replaced = new.key and call('HGET', keys.SessionsByKey(tenant), new.key) or nil
  if new.replaced then
    local old_ref = tenant .. ':' .. new.replaced
    local old = current_session(old_ref)
    local suits = is_same_kind(new, old) and exclusive ~= '1'
    if not old.ended then return suits and reuse_session(old_ref, old, clocks) or {'key'} end
    if suits and old.checkpoint then checkpoint = tenant .. ':' .. old.checkpoint end
    if checkpoint and restores ~= old.checkpoint then return {'restore', old.checkpoint, new.replaced} end
    if checkpoint then inherit_clocks(new, old) end
  end

  if spec == '' then return {'unknown'} end
  if restores ~= '' and not checkpoint then return {'restore', '', ''} end
  if missing_blob(tenant, new.blob or '') then return {'missing', new.blob} end
  local worker, refusal = find_place(tenant, new, evicted, freed_on)
  if not worker then return refusal end

  set_clocks(ref, new, clocks)
  if checkpoint then
    new.restored = tonumber(call('HGET', keys.Snapshot(checkpoint), 'created'))
    new.state_reset = true
  end
  store_session(ref, new, head, spec, worker)
  -- A checkpoint that its owner has named, or given a lifetime, stays as a snapshot.
  if checkpoint and call('HEXISTS', keys.Snapshot(checkpoint), 'updated') == 0 then forget_snapshot(checkpoint) end
  return session_reply(ref, new)
end
