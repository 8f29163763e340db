-- Returns a blob's object and size, and renews its retention. Unless kind is empty, the caller
-- wants the blob as if it had just stored it, and the arguments are those of adopt_blob.
local function main(name, kind, job_ref, token)
  local object, size = unpack(call('HMGET', keys.Blob(name), 'object', 'size'))
  if not object then return false end
  if kind == '' then touch_blob(name) else adopt_blob(name, kind, job_ref, token) end
  return {object, size}
end
