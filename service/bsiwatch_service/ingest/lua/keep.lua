#!lua flags=allow-oom
-- Keeps a message in a queue or, given no body, removes one. Then drops the oldest messages until
-- the queue is within its limits, which is why this may run when Redis is full.
local order, bodies, notes = unpack(KEYS)
local id, received, body, note, max_messages, max_bytes, oldest = unpack(ARGV)
local call = redis.call

local function size(name)
  return call('HSTRLEN', bodies, name) + call('HSTRLEN', notes, name)
end

local function remove(name)
  if call('ZREM', order, name) == 0 then return 0 end
  local left = call('HINCRBY', notes, 'bytes', -size(name))
  call('HDEL', bodies, name)
  call('HDEL', notes, name)
  if left == 0 then call('HDEL', notes, 'bytes') end
  return 1
end

-- A message that is sent again keeps its place in the order.
received = call('ZSCORE', order, id) or received
local removed = remove(id)
if body ~= '' then
  call('ZADD', order, received, id)
  call('HSET', bodies, id, body)
  call('HSET', notes, id, note)
  call('HINCRBY', notes, 'bytes', size(id))
end
while true do
  local first = call('ZRANGE', order, 0, 0, 'WITHSCORES')
  if not first[1] then break end
  local over = call('ZCARD', order) > tonumber(max_messages)
    or tonumber(call('HGET', notes, 'bytes')) > tonumber(max_bytes)
  if not over and tonumber(first[2]) >= tonumber(oldest) then break end
  remove(first[1])
end
return removed
