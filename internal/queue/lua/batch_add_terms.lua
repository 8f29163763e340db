-- Notes terms on which rows of a batch are admitted, each as a field of its hash.
local function main(batch, field_list)
  local refusal = batch_refusal(batch)
  if refusal then return {refusal} end
  for _, field in ipairs(field_list) do call('HSET', keys.Batch(batch), field, 1) end
  return {'ok'}
end
