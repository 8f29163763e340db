-- Records a snapshot, unless it exists or its blob does not, and returns it.
local function main(ref, data, digest, revision)
  local tenant = split_ref(ref)
  local key = keys.Snapshot(ref)
  if not missing_blob(tenant, digest) then
    local is_new = call('HSETNX', key, 'blob', digest) == 1
    if is_new then
      pin_blobs(tenant, digest)
      charge_record(tenant, key, #data)
      call('HSET', key, 'data', data, 'created', now, 'revision', revision)
      count_revision_user(revision, 1)
    end
  end
  return read_snapshot(ref, true)
end
