-- A job is a hash. Scripts read and write its field "meta", which they call the job.

local function load_job(ref)
  local packed = call('HGET', keys.Job(ref), 'meta')
  if not packed then return nil end
  local job = cmsgpack.unpack(packed)
  if job.v > FORMAT then refuse_newer('job', ref, job.v) end
  return job
end

local function save_job(ref, job) call('HSET', keys.Job(ref), 'meta', cmsgpack.pack(job)) end

-- load_held_job returns the job only while this token holds it.
local function load_held_job(ref, token)
  local job = load_job(ref)
  if job and job.place == 'held' and job.token == token then return job end
end

-- job_reply returns the fields that Go decodes as a Record.
local function job_reply(ref) return call('HMGET', keys.Job(ref), 'meta', 'head', 'result') end

local function is_final(job) return job.status ~= 'queued' and job.status ~= 'running' end

-- A lane is "<group>.high" or "<group>.normal". The jobs of sessions have the lane
-- "@<worker>" instead.
local function group_of(lane) return string.match(lane, '^[^.]+') end
local function is_high(lane) return string.sub(lane, -5) == '.high' end
local function other_lane(lane) return group_of(lane) .. (is_high(lane) and '.normal' or '.high') end
local function session_lane(worker) return '@' .. worker end
local function is_session_lane(lane) return string.sub(lane, 1, 1) == '@' end
