-- A ticket names a job, and reaches a worker as an asynq task. The task is written in
-- the same script as the ledger's note of it. job.ticket is the ticket's number, and
-- job.task that of its latest task. The functions on tasks are in tickets/tasks.lua.

-- This long after a ticket was issued, upkeep replaces its task if that has left the
-- queue and no worker has taken the job.
local TICKET_CHECK = 2 * SECOND

-- issue_ticket keeps the job's ticket number, so any copy of a ticket can take the job.
local function issue_ticket(ref, job)
  job.task = call('INCR', keys.Sequence)
  job.ticket = job.ticket or job.task
  local tenant = split_ref(ref)
  local payload = cmsgpack.pack({v = FORMAT, job = ref, number = job.ticket, weight = share_of(tenant).weight})
  push_task(job.lane, format_int(job.task), payload, keys.Job(ref), format_int(now))
  call('ZADD', keys.Ticketed(job.lane), format_int(now + TICKET_CHECK), ref)
end

-- void_ticket makes every copy of the job's ticket stale.
local function void_ticket(ref, job)
  uncount(tenant_of(ref), job)
  call('ZREM', keys.Ticketed(job.lane), ref)
  remove_pending_task(job.lane, format_int(job.task))
  job.task = nil
  job.ticket = nil
end
