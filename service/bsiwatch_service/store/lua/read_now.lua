#!lua flags=no-writes
-- One patient's present state, as the commit script returns it, or nil for an unknown patient.
local state = redis.call('HMGET', KEYS[1], 'revision', 'at', 'stays')
if not state[1] then return false end
local at = math.max(tonumber(ARGV[1]), tonumber(state[2]))
local hour = floor(at / HOUR)
return { tonumber(state[1]), at, state[3] or '', read_cells(KEYS[2], hour - ARGV[2] + 1, hour) }
