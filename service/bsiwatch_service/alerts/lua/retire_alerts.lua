#!lua flags=allow-oom
-- Drops a merged patient's alerts, if they are still at the revision that their survivor took.
local member, revision = unpack(ARGV)
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= revision then return 0 end
redis.call('DEL', KEYS[1])
for index = 2, #KEYS do redis.call('ZREM', KEYS[index], member) end
return 1
