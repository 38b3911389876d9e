#!lua
-- Points one patient's survivor at another's, as core's clinical/identity.py does. All merges pass
-- through here, so no two can make a cycle. Returns the patient retired, if any, and the survivor.
local merged, merging, journal = unpack(KEYS)
local since, received, event = unpack(ARGV, 3)

local function survivor(member)
  local following = redis.call('HGET', merged, member)
  while following do member, following = following, redis.call('HGET', merged, following) end
  return member
end

local retired, surviving = survivor(ARGV[1]), survivor(ARGV[2])
if retired == surviving then return { false, surviving } end
redis.call('HSET', merged, retired, surviving)
redis.call('ZADD', merging, received, retired)
redis.call('XADD', journal, '*', 'patient', ARGV[1], 'merge', event, 'received_at', since)
return { retired, surviving }
