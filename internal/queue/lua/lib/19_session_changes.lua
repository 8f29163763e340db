-- How a session hibernates, wakes and ends.

-- A session of format 1 has no "keep" of its own.
local DEFAULT_KEEP = 7 * 24 * 3600 * SECOND

-- hibernate_session saves a session whose files are all in its blob.
local function hibernate_session(ref, session, reason)
  leave_worker(ref, session)
  session.worker, session.clean = nil, nil
  session.hibernated = now
  -- An owner who wants an idle session killed still gets that if it hibernates unasked.
  if session.on_idle ~= 'kill' or reason == 'requested' then session.idles = nil end
  save_session(ref, session, reason)
end

-- wake_session gives a hibernated session a worker, or returns a refusal. The caller saves the session.
-- While another session hibernates to make room, "evicts" is its ref and "making_room" is its worker.
local function wake_session(ref, session, reason)
  local evicted = session.evicts and load_session(session.evicts)
  if evicted and evicted.leaving and incarnation_of(evicted.worker) then return {'evicting', session.evicts, evicted.worker} end

  local worker, refusal = find_place(tenant_of(ref), session, session.evicts, session.making_room)
  session.evicts, session.making_room = nil, nil
  if not worker then
    if refusal[1] == 'evicting' then session.evicts, session.making_room = refusal[2], refusal[3] end
    return refusal
  end
  session.hibernated = nil
  session.clean = true
  session.wakes = (session.wakes or 0) + 1
  session.wake_reason = reason
  call('ZREM', keys.WakingSessions, ref)
  call('HDEL', keys.Session(ref), 'failure')
  occupy_place(ref, session, worker)
end

-- keep_checkpoint makes a snapshot of the last saved files of a session that has died. The session's key
-- will start from it. Its id is not the session's, which its owner may have given to a snapshot as a name.
local function keep_checkpoint(ref, session)
  local tenant, id = split_ref(ref)
  session.checkpoint = string.sub(redis.sha1hex(ref .. ' ' .. format_int(now)), 1, 26)
  local snapshot = tenant .. ':' .. session.checkpoint
  local data = cmsgpack.pack({v = FORMAT, session = id, template = session.template, size = session.size})
  store_snapshot(snapshot, data, session.blob, session.revision, session.saved or session.created)
  call('HSET', keys.Snapshot(snapshot), 'session', ref, 'spec', call('HGET', keys.Session(ref), 'spec'))
  local expires = not session.hibernate_after and session.expires or now + (session.keep or DEFAULT_KEEP)
  set_snapshot_expiry(snapshot, expires)
end

-- end_session ends and saves a session. It returns the number of its open jobs, which
-- flush_deferred will go through.
local function end_session(ref, session, reason)
  local lost = reason == 'worker_lost' or reason == 'sandbox_lost'
  local keeps_files = session.blob and (lost or reason == 'start_failed' and session.restored)
  call('ZADD', keys.EndedSessions, now, ref)
  if keeps_files then keep_checkpoint(ref, session) end
  if session.worker then leave_worker(ref, session) end
  session.ended = lost and 'lost' or 'ended'
  session.finished = now
  session.parked, session.hibernated, session.idles, session.clean = nil, nil, nil, nil
  call('ZREM', keys.WakingSessions, ref)
  release_blobs(tenant_of(ref), session.blob)
  count_revision_user(session.revision, -1)
  notify_worker(ref, session)
  save_session(ref, session, reason)
  deferred.dirty_sessions[ref] = true
  return call('ZCARD', keys.SessionOpenJobs(ref))
end

-- lose_session is for a session whose sandbox or worker is gone. It returns the number of its open jobs.
local function lose_session(ref, session, reason)
  if not session.clean then return end_session(ref, session, reason) end
  hibernate_session(ref, session, 'drained')
  return call('ZCARD', keys.SessionOpenJobs(ref))
end

-- current_session is load_session, but does not wait for upkeep to end a session that has expired.
local function current_session(ref)
  local session = load_session(ref)
  if session and not session.ended and session.expires and session.expires <= now then
    end_session(ref, session, session.hibernate_after and 'unused' or 'ttl')
  end
  return session
end

-- is_sandbox_of says whether a worker's sandbox is that of a live session. It may be left from an earlier wake.
local function is_sandbox_of(session, worker, wakes)
  return not session.ended and session.worker == worker and (session.wakes or 0) == tonumber(wakes)
end
