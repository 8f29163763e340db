-- Ends an incarnation at its own request.
fence(ARGV[1])
bury(ARGV[1])
return reply(1)
