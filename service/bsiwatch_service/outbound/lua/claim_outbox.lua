#!lua
-- Takes the patient whose messages have been due longest, until the given instant.
local member = redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 1)[1]
if member then redis.call('ZADD', KEYS[1], ARGV[2], member) end
return member
