#!lua flags=allow-oom
-- Changes a field that still holds what the caller read, and journals who did it. Empty is absent.
local hash, journal = unpack(KEYS)
local field, before, after = unpack(ARGV, 1, 3)
if (redis.call('HGET', hash, field) or '') ~= before then return 0 end
if after == '' then redis.call('HDEL', hash, field) else redis.call('HSET', hash, field, after) end
redis.call('XADD', journal, '*', unpack(ARGV, 4))
return 1
