-- Marks an object that is about to be written as trash, in case it never
-- becomes a blob.
call('SADD', 'sandq:objects', ARGV[1])
return call('ZADD', 'sandq:trash', now + tonumber(ARGV[2]), ARGV[1])
