#!lua flags=no-writes
-- What is needed to score one patient's unclosed hours, each as it stood at its end.
local meta, cells, changes = unpack(KEYS)
local first, last, lookback = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local state = redis.call('HMGET', meta, 'revision', 'stays', 'hour')
if state[3] then first = math.min(math.max(first, state[3] + 1), last + 1) end
return {
  tonumber(state[1]) or 0,
  first,
  state[2] or '',
  read_cells(cells, first - lookback + 1, last),
  redis.call('ZRANGE', changes, whole((first + 1) * HOUR), '+inf', 'BYSCORE'),
}
