#!lua
-- Logs the score of one revision. Logging it again changes nothing.
local state, scores, journal, unscored = unpack(KEYS)
local member, revision, at, score = unpack(ARGV)
if redis.call('ZADD', scores, at, score) == 1 then
  redis.call('XADD', journal, '*', 'patient', member, 'score', score)
end
if redis.call('HGET', state, 'revision') == revision then redis.call('ZREM', unscored, member) end
