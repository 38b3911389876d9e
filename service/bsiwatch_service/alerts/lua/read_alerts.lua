#!lua flags=no-writes
-- One patient's alerts, stays and cultures, and the official scores that the rule has yet to see.
local alerts, state, hourly = unpack(KEYS)
local own = redis.call('HMGET', alerts, 'revision', 'dossier', 'hour')
local facts = redis.call('HMGET', state, 'stays', 'cultures', 'into')
local from = own[3] and whole((own[3] + 1) * HOUR) or '-inf'
return {
  own[1] or '',
  own[2] or '',
  facts[1] or '',
  facts[2] or '',
  facts[3] or '',
  redis.call('ZRANGE', hourly, from, '+inf', 'BYSCORE'),
}
