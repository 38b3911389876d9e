#!lua flags=allow-oom
-- Logs one patient's official scores, each hour at most once, drops what is past its retention,
-- and says when to come back. Returns the last hour that had been closed before.
-- KEYS are the patient's own (keys.OWN), and the partition's bitmap, journal and indexes.
local meta, versions, changes, _, scores, hourly, _, thinned, journal, due, _, unseen = unpack(KEYS)
local OWN, member, revision, in_icu = 7, ARGV[1], ARGV[2], ARGV[3] == '1'
local last, retention, history = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local bit = tonumber(ARGV[7])
local state = redis.call('HMGET', meta, 'revision', 'hour', 'floor', 'at', 'into')
if not state[1] or state[5] then -- The patient was erased or retired since the read.
  redis.call('ZREM', due, member)
  return last
end
local closed = tonumber(state[2]) or -2 ^ 31

for offset = 8, #ARGV, 4 do
  local at, kind, score, context = unpack(ARGV, offset, offset + 3)
  local hour = floor(at / HOUR)
  if hour > closed then
    redis.call('XADD', journal, '*', 'patient', member, kind, score, 'context', context)
    if kind == 'hourly' then
      redis.call('ZADD', hourly, at, score)
      redis.call('ZADD', unseen, whole(hour), member)
    end
  end
end
last = math.max(last, closed)

local oldest = math.max((last + 1) * HOUR - retention, tonumber(state[3]) or -NEVER)
-- Identities beyond this many wait an hour, so that no call holds Redis for long.
local budget = 20000
while budget > 0 do
  local entry = redis.call('ZRANGE', changes, '-inf', '(' .. whole(oldest), 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not entry then break end
  local _, made = struct.unpack(CHANGES_HEADER, entry)
  for _, identity in ipairs(cmsgpack.unpack(entry:sub(CHANGES_HEADER_SIZE + made * CHANGE_SIZE + 1))) do
    local held, expired = redis.call('HGET', versions, identity) or '', true
    for offset = 1, #held, VERSION_SIZE do
      local _, time, _, recorded = struct.unpack(VERSION, held, offset)
      if known_at(time, recorded) >= oldest then expired = false end
    end
    if expired then redis.call('HDEL', versions, identity) end
    budget = budget - 1
  end
  redis.call('ZREM', changes, entry)
end
local newest = redis.call('ZRANGE', changes, -1, -1, 'WITHSCORES')[2]
for _, field in ipairs(redis.call('HKEYS', meta)) do
  local block = tonumber(field:match('^(%-?%d+)!?$'))
  if block and (not newest or (block + 1) * BLOCK_HOURS * HOUR <= oldest) then
    redis.call('HDEL', meta, field)
  end
end
redis.call('HSET', meta, 'hour', whole(last), 'floor', whole(oldest))
for official, log in pairs({ [0] = scores, hourly }) do
  local before = official == 1 and (last + 1) * HOUR - history or oldest
  if redis.call('ZREMRANGEBYSCORE', log, '-inf', '(' .. whole(before)) > 0 then
    redis.call('SETBIT', thinned, bit + official, 1)
  end
end

-- A commit since the caller's read may have been an admission.
local next_hour = last + 1
if not in_icu and state[1] == revision then
  local ended = tonumber(state[4])
  for _, log in ipairs({ hourly, changes }) do
    ended = math.max(ended, tonumber(redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')[2]) or ended)
  end
  local forgotten = floor((ended + history) / HOUR)
  if forgotten <= last and not redis.call('ZSCORE', unseen, member) then
    for official = 0, 1 do redis.call('SETBIT', thinned, bit + official, 1) end
    -- A FHIR Patient, which has no time, is sent when it changes and not again for each stay.
    local lines = redis.call('HGET', meta, 'stays') or ''
    local person, seen = {}, {}
    for line in lines:gmatch('%["demographics",0,[^\n]*\n') do
      if not seen[line] then person[#person + 1], seen[line] = line, true end
    end
    redis.call('UNLINK', unpack(KEYS, 1, OWN))
    if #person > 0 then redis.call('HSET', meta, 'stays', table.concat(person)) end
    for index = OWN + 3, #KEYS do redis.call('ZREM', KEYS[index], member) end
    return closed
  end
  local newest_score = redis.call('ZRANGE', scores, -1, -1, 'WITHSCORES')[2]
  if newest or newest_score then
    local stale = math.max(tonumber(newest) or -NEVER, tonumber(newest_score) or -NEVER)
    forgotten = math.min(forgotten, floor((stale + retention) / HOUR) + BLOCK_HOURS)
  end
  next_hour = math.max(next_hour, forgotten)
end
redis.call('ZADD', due, whole(next_hour), member)
redis.call('HSET', meta, 'due', whole(next_hour))
return closed
