-- Makes one change to a session, and returns it. One that has ended stays as it is.
local ref, change = ARGV[1], ARGV[2]

local s = current_session(ref)
if not s then return {'unknown'} end

-- Each returns the reason for the session's state, if it is to be saved.
local changes = {}

function changes.ready(workdir)
  if not s.starting then return end
  s.starting, s.workdir, jostled[ref] = nil, workdir, true
  return 'created'
end

function changes.release()
  s.parked = true
  call('ZADD', 'sandq:parked:' .. s.group, 'NX', now, ref)
  return 'released'
end

function changes.pause()
  set_paused(ref, s, true)
  return 'requested'
end

function changes.resume()
  set_paused(ref, s, nil)
  return 'requested'
end

function changes.wake()
  if not s.paused then return end
  set_paused(ref, s, nil)
  return 'used'
end

-- An empty argument changes nothing, and a time of 0 stops its clock.
function changes.lifetime(ttl, idle, on_idle)
  if ttl ~= '' then s.expires = ttl ~= '0' and now + tonumber(ttl) or nil end
  if on_idle ~= '' then s.on_idle = on_idle end
  if idle ~= '' then
    s.idle = idle ~= '0' and tonumber(idle) or nil
    arm(ref, s)
  end
  return s.reason
end

function changes.finish(reason, cause)
  if cause ~= '' then call('HSET', session_key(ref), 'cause', cause) end
  end_session(ref, s, reason)
end

if change == 'sync' then
  call('SREM', 'sandq:dirty:' .. s.worker, ref)
elseif change == 'pause' and not s.ended and (s.starting or is_busy(ref)) then
  return {'busy'}
elseif change ~= 'look' and not s.ended then
  local reason = changes[change](unpack(ARGV, 3))
  if reason then save_session(ref, s, reason) end
end
return reply({'ok', ref, session_record(ref, s)})
