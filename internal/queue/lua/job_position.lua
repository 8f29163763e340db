-- Returns where a job stands among those that wait. It writes nothing.
--
-- Redis answers false for what is absent, and "or nil" leaves that out of the reply.
local function main(ref)
  local tenant, id = split_ref(ref)
  local job = load_job(ref)
  if not job then return false end

  local position = {
    status = job.status,
    place = job.place,
    group = job.group or group_of(job.lane),
    attempts = job.attempts,
    setbacks = job.setbacks,
    session = job.session ~= nil,
    out_of_room = job.awaits_room,
  }
  local session = job.session and job.place and load_session(job.session)
  if session then
    position.worker = session.worker
    position.starting = session.starting
    position.must_wake = (session.hibernated or session.leaving) and true
    position.ahead = call('ZRANK', keys.SessionLine(job.session), id) or nil
  elseif job.place == 'held' then
    position.worker = call('HGET', keys.Worker(job.holder), 'id') or nil
  elseif job.place == 'backlog' then
    position.ahead = call('ZRANK', keys.Backlog(job.lane, tenant, job.flow), id) or 0
    if out_of_room(tenant) then
      position.out_of_room = true
    elseif at_cap(tenant) then
      position.cap = share_of(tenant).max_running
    else
      position.ahead = position.ahead + call('ZCARD', keys.Ticketed(job.lane))
    end
  elseif job.place == 'ticketed' then
    position.ahead = tasks_ahead(job.lane, format_int(job.task))
    position.dequeued = not position.ahead
  end
  if job.place == 'delayed' then position.due = tonumber(call('ZSCORE', keys.Delayed, ref)) end
  return cmsgpack.pack(position)
end
