#!lua flags=allow-oom
-- Replaces one patient's alerts if they are still at the revision that the caller read, and with
-- them their entries in the indexes, the journal's entries and the counts. Returns 1 if it did.
-- After the named keys come the days that the counts refer to by number.
local alerts, state, hourly, closed, journal, alerted, standing, outbox = unpack(KEYS)
local member, revision, record, hour, alerted_at, check_at, has_pending, counts, keep_ms = unpack(ARGV, 1, 9)
local NAMED_KEYS, FIRST_RECORD, RECORD_SIZE = 8, 10, 8
if (redis.call('HGET', alerts, 'revision') or '') ~= revision then return 0 end
local patient = redis.call('HMGET', state, 'revision', 'into')
if not patient[1] or patient[2] then -- The patient is erased, or retired by a merge.
  redis.call('ZREM', closed, member)
  if revision == '' then
    for _, index in ipairs({ alerted, standing, outbox }) do redis.call('ZREM', index, member) end
  end
  return 0
end

local function index(key, score)
  if score == '' then redis.call('ZREM', key, member) else redis.call('ZADD', key, score, member) end
end

if record ~= '' then
  redis.call('HINCRBY', alerts, 'revision', 1)
  redis.call('HSET', alerts, 'dossier', record, 'hour', hour)
end
if redis.call('ZCOUNT', hourly, whole((hour + 1) * HOUR), '+inf') == 0 then index(closed, '') end
index(alerted, alerted_at)
index(standing, check_at)
-- A patient who is in the outbox already may be being sent, or waiting for another try.
if has_pending == '1' then redis.call('ZADD', outbox, 'NX', 0, member) else index(outbox, '') end
for offset = FIRST_RECORD, #ARGV, RECORD_SIZE do
  redis.call('XADD', journal, '*', unpack(ARGV, offset, offset + RECORD_SIZE - 1))
end
for _, count in ipairs(cjson.decode(counts)) do
  redis.call('HINCRBY', KEYS[NAMED_KEYS + count[1]], count[2], count[3])
end
for day = NAMED_KEYS + 1, #KEYS do redis.call('PEXPIRE', KEYS[day], keep_ms) end
return 1
