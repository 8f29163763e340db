-- Adds rows to a batch, and skips those that it has. If one is refused, none is added.
-- But if the tenant's quota has room for only some, those are added.
--
-- row_list has four items for each row: its meta, head, spec and digests.
local function main(batch, least_line, greatest_line, row_list)
  local tenant = split_ref(batch)
  local lines = keys.BatchLines(batch)

  local refusal = batch_refusal(batch)
  if refusal then return {refusal} end
  local closed, row_prefix = unpack(call('HMGET', keys.Batch(batch), 'closed', 'stem'))
  local may_have_some = call('ZCOUNT', lines, least_line, greatest_line) > 0

  local new_rows = {}
  for i = 1, #row_list, 4 do
    local meta, head, spec, digests = unpack(row_list, i, i + 3)
    local job = cmsgpack.unpack(meta)
    local name = row_name(job)
    local existing = may_have_some and load_job(row_prefix .. name)
    local missing = digests ~= '' and missing_blob(tenant, digests)
    if existing then
      if existing.fingerprint ~= job.fingerprint then return {'conflict', name} end
    elseif closed then
      return {'closed', name}
    elseif missing then
      return {'missing', name, missing}
    else
      new_rows[#new_rows + 1] = {name = name, job = job, head = head, spec = spec, digests = digests}
    end
  end
  if #new_rows == 0 then return {'ok'} end

  local room = queue_room(tenant)
  local seq_before = call('INCRBY', keys.Sequence, #new_rows) - #new_rows
  for i, row in ipairs(new_rows) do
    if i > room then return quota_refusal(tenant, 'max_queued') end
    row.job.seq = seq_before + i
    accept_job(row_prefix .. row.name, row.job, row.head, row.spec, row.digests)
    -- The name of a new row is its line, so it is also its score.
    write_later('ZADD', lines, row.name, row.name)
  end
  return {'ok'}
end
