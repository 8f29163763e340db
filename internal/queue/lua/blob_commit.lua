-- Makes an object the content of a blob, unless the blob has a sound one. The caller names the
-- object that it found broken, if any. The other arguments are those of adopt_blob.
local function main(name, object, size, broken_object, kind, job_ref, token)
  local tenant = split_ref(name)
  local key = keys.Blob(name)

  local current = call('HGET', key, 'object')
  if not current then
    call('HSET', key, 'pins', 0, 'kind', kind)
    charge_record(tenant, key, 0)
  elseif current == broken_object then
    trash_blob_content(name)
  elseif current ~= object then
    trash_object(object)
  end
  if not current or current == broken_object then
    call('HSET', key, 'object', object, 'size', size)
    charge_object(tenant, object, tonumber(size))
    keep_object(tenant, object)
  end
  adopt_blob(name, kind, job_ref, token)
  return 1
end
