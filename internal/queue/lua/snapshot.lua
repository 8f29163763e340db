-- Saves, uses, reads or deletes a snapshot. Returns it, and the time of its last use.
local ref, action, data, digest, revision = unpack(ARGV)
local key, tenant = snapshot_key(ref), split(ref)

if action == 'save' and not missing_blob(tenant, digest) and call('HSETNX', key, 'blob', digest) == 1 then
  pin_blobs(tenant, digest, 1)
  call('HSET', key, 'data', data, 'created', now, 'revision', revision)
  use_revision({revision = revision}, 1)
end
local stored = call('HMGET', key, 'data', 'created')
if not stored[1] then return false end
if action == 'save' or action == 'use' then call('ZADD', 'sandq:snapshots', now, ref) end
stored[3] = whole(tonumber(call('ZSCORE', 'sandq:snapshots', ref)))
if action == 'delete' then forget_snapshot(ref) end
return reply(stored)
