#!lua flags=no-writes
-- Reads one patient's alerts, stays and cultures, and the official scores that the rule has yet to
-- see.
local alerts, state, hourly = unpack(KEYS)
local stored = redis.call('HMGET', alerts, 'revision', 'dossier', 'hour')
local facts = redis.call('HMGET', state, 'stays', 'cultures', 'into')
local from = stored[3] and whole((stored[3] + 1) * HOUR) or '-inf'
return {
  stored[1] or '',
  stored[2] or '',
  facts[1] or '',
  facts[2] or '',
  facts[3] or '',
  redis.call('ZRANGE', hourly, from, '+inf', 'BYSCORE'),
}
