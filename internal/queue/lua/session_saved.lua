-- Records the files that a worker has saved of a session. The saves of a session are numbered, so that
-- a call that comes late changes nothing. The kind is one of:
--
--   checkpoint  the session goes on
--   stop        its worker confirms nothing more until it calls session_ready.lua again
--   hibernate   it hibernates now, unless that has been called off
local function main(ref, worker, wakes, number, kind, digest, size, age_us, as_of, has_python)
  local tenant = split_ref(ref)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  if not is_sandbox_of(session, worker, wakes) or tonumber(number) <= (session.saves or 0) then return session_reply(ref, session) end
  if missing_blob(tenant, digest) then return {'missing', digest} end

  pin_blobs(tenant, digest)
  -- A snapshot or a fork may be about to pin the earlier files.
  release_inputs(tenant, session.blob)
  call('HDEL', keys.Session(ref), 'failure')
  session.blob, session.size, session.saves = digest, tonumber(size), tonumber(number)
  session.saved = (as_of == '0' and now or tonumber(as_of)) - tonumber(age_us)
  session.has_python = has_python == '1' or nil
  session.retry_at = nil
  if kind == 'stop' then session.clean = true end
  if kind == 'hibernate' and session.leaving then
    hibernate_session(ref, session, session.leaving)
  else
    save_session(ref, session)
  end
  return session_reply(ref, session)
end
