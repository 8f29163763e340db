-- deferred is the work that waits until main has returned, so that a script which
-- moves many jobs does each part of it once. flush_deferred then does it. The
-- loader adds that call, so no way out of main can skip it.
local deferred = {
  -- The commands of write_later in order, and the latest of them for each key.
  writes = {},
  last_write = {},
  -- The changes of increment_later, by key and field.
  increments = {},
  -- The changes of count_job that are not yet among the increments.
  job_counts = false,
  -- The sessions whose next job may be due for a ticket.
  dirty_sessions = {},
  -- Those of them in which a foreground job has ended.
  used_sessions = {},
  -- The lanes that may have a ticket to give, and a list of those to serve first.
  dirty_lanes = {},
  preferred_lanes = {},
  -- The backlogs that have lost a job, by key.
  maybe_empty = {},
  -- The batches that may have become idle or busy.
  dirty_batches = {},
  -- The time accounts that have changed, by group and tenant.
  dirty_accounts = {},
}

-- write_later adds one or two arguments to a command that is sent once for the key.
-- Nothing in main may read what it writes.
local function write_later(command, key, first, second)
  local write = deferred.last_write[key]
  if not write or write[1] ~= command then
    write = {command, key}
    deferred.last_write[key] = write
    deferred.writes[#deferred.writes + 1] = write
  end
  local size = #write
  write[size + 1] = first
  write[size + 2] = second
end

-- increment_later changes a counter in a hash. A counter that reaches 0 is deleted.
local function increment_later(key, field, change)
  local fields = deferred.increments[key]
  if not fields then
    fields = {}
    deferred.increments[key] = fields
  end
  fields[field] = (fields[field] or 0) + change
end
