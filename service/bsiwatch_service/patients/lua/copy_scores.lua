#!lua
-- Adds a retired patient's scores to their survivor's log. Where both have an official score for
-- one hour, the survivor's stands. Returns who took the survivor's place, if they are retired too.
local state, log = unpack(KEYS)
local into = redis.call('HGET', state, 'into')
if into then return into end
if redis.call('EXISTS', state) == 0 then return false end
for offset = 2, #ARGV, 2 do
  local at = ARGV[offset + 1]
  if ARGV[1] ~= 'official' or redis.call('ZCOUNT', log, at, at) == 0 then
    redis.call('ZADD', log, at, ARGV[offset])
  end
end
return false
