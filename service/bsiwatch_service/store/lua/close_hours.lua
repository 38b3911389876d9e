#!lua
-- Logs one patient's official scores, each hour at most once, drops what is past its retention,
-- and says when to come back. Returns how many of the scores, counted from the end, were new.
local meta, versions, changes, hourly, journal, due = unpack(KEYS)
local member, revision, in_icu = ARGV[1], ARGV[2], ARGV[3] == '1'
local last, retention = tonumber(ARGV[4]), tonumber(ARGV[5])
local state = redis.call('HMGET', meta, 'revision', 'hour', 'floor')
local closed, logged = tonumber(state[2]) or -NEVER, 0

for place = 6, #ARGV, 2 do
  if floor(ARGV[place] / HOUR) > closed then
    redis.call('ZADD', hourly, ARGV[place], ARGV[place + 1])
    redis.call('XADD', journal, '*', 'patient', member, 'hourly', ARGV[place + 1])
    logged = logged + 1
  end
end
last = math.max(last, closed)

local oldest = math.max((last + 1) * HOUR - retention, tonumber(state[3]) or -NEVER)
local budget = 20000 -- identities; the rest wait an hour, so that no call holds Redis for long
while budget > 0 do
  local entry = redis.call('ZRANGE', changes, '-inf', '(' .. whole(oldest), 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not entry then break end
  local _, made = struct.unpack(CHANGES_HEAD, entry)
  for _, identity in ipairs(cmsgpack.unpack(entry:sub(CHANGES_HEAD_SIZE + made * CHANGE_SIZE + 1))) do
    local held, expired = redis.call('HGET', versions, identity) or '', true
    for place = 1, #held, VERSION_SIZE do
      local _, time, _, recorded = struct.unpack(VERSION, held, place)
      if known_at(time, recorded) >= oldest then expired = false end
    end
    if expired then redis.call('HDEL', versions, identity) end
    budget = budget - 1
  end
  redis.call('ZREM', changes, entry)
end
local newest = redis.call('ZRANGE', changes, -1, -1, 'WITHSCORES')[2]
for _, field in ipairs(redis.call('HKEYS', meta)) do
  local block = tonumber(field)
  if block and (not newest or (block + 1) * BLOCK_HOURS * HOUR <= oldest) then
    redis.call('HDEL', meta, field)
  end
end
redis.call('HSET', meta, 'hour', whole(last), 'floor', whole(oldest))

-- A commit since the caller's read may have been an admission.
local next_hour = last + 1
if not in_icu and (state[1] or '0') == revision then
  if not newest then
    redis.call('ZREM', due, member)
    redis.call('HDEL', meta, 'due')
    return logged
  end
  next_hour = math.max(next_hour, floor((newest + retention) / HOUR) + BLOCK_HOURS)
end
redis.call('ZADD', due, whole(next_hour), member)
redis.call('HSET', meta, 'due', whole(next_hour))
return logged
