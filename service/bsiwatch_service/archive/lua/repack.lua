#!lua flags=allow-oom
-- Writes a journal afresh. A trimmed entry's bytes otherwise stay in a node that it shared with
-- live ones, and so in every snapshot.
local entries = redis.call('XRANGE', KEYS[1], '-', '+')
if #entries == 0 then return 0 end
redis.call('DEL', KEYS[1])
for _, entry in ipairs(entries) do redis.call('XADD', KEYS[1], entry[1], unpack(entry[2])) end
return #entries
