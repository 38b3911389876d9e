#!lua flags=no-writes
-- Reads what is needed to score one patient's unclosed hours, each as it stood at its end.
local held, changes = unpack(KEYS)
local first, last, lookback = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local state = redis.call('HMGET', held, 'revision', 'stays', 'hour', 'cultures')
if state[3] then first = math.min(math.max(first, state[3] + 1), last + 1) end
local blocks, readings = {}, {}
for block = floor((first - lookback + 1) / BLOCK_HOURS), floor(last / BLOCK_HOURS) do
  blocks[#blocks + 1] = whole(block)
  readings[#blocks] = whole(block) .. '!'
end
return {
  tonumber(state[1]) or 0,
  first,
  state[2] or '',
  state[4] or '',
  redis.call('HMGET', held, unpack(blocks)),
  redis.call('HMGET', held, unpack(readings)),
  redis.call('ZRANGE', changes, whole((first + 1) * HOUR), '+inf', 'BYSCORE'),
}
