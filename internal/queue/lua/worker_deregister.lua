-- Ends an incarnation at its own request.
local function main(incarnation)
  fence(incarnation)
  recover_jobs(incarnation)
  return 1
end
