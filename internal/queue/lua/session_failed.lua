-- Records a failure of a session's worker. What has failed is one of: start, checkpoint, hibernate and sandbox.
-- The cause is an encoded error, and job_result is a job's result that has it.

-- A session whose files could not be saved is left alone for this long.
local SAVE_RETRY = 30 * SECOND

-- fail_wake puts a session back as it was. Its jobs get as many tries as any others.
local function fail_wake(ref, session, job_result)
  session.wake_failures = (session.wake_failures or 0) + 1
  session.failed_on = session.worker
  local next_try = now + backoff(session.wake_failures)
  local gives_up = session.wake_failures >= MAX_SETBACKS
  if gives_up then session.wake_failures = nil end
  hibernate_session(ref, session, session.reason)
  if gives_up then
    fail_waiting_jobs(ref, {status = 'error', result = job_result, publish_after = 0})
  else
    call('ZADD', keys.WakingSessions, next_try, ref)
  end
end

local function main(ref, worker, wakes, what, cause, job_result)
  local session = current_session(ref)
  if not session then return {'unknown'} end
  local is_late = not is_sandbox_of(session, worker, wakes) or what == 'start' and not session.starting
  if is_late then return session_reply(ref, session) end

  if what == 'sandbox' then
    lose_session(ref, session, 'sandbox_lost')
  elseif what ~= 'start' then
    call('HSET', keys.Session(ref), 'failure', cause)
    if what == 'hibernate' then
      session.leaving = nil
      session.retry_at = now + SAVE_RETRY
      deferred.dirty_sessions[ref] = true
      save_session(ref, session)
    end
  elseif session.wakes then
    call('HSET', keys.Session(ref), 'failure', cause)
    fail_wake(ref, session, job_result)
  else
    call('HSET', keys.Session(ref), 'cause', cause)
    end_session(ref, session, 'start_failed')
  end
  return session_reply(ref, session)
end
