#!lua
-- Logs the score of one revision. Logging it again changes nothing.
local state, scores, journal, unscored = unpack(KEYS)
local member, revision, at, score = unpack(ARGV)
local present = redis.call('HGET', state, 'revision') -- An erased or retired patient has none.
if present and redis.call('ZADD', scores, at, score) == 1 then
  redis.call('XADD', journal, '*', 'patient', member, 'score', score)
end
if not present or present == revision then redis.call('ZREM', unscored, member) end
