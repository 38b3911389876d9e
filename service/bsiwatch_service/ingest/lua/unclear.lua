#!lua flags=allow-oom
-- Adds a specimen to an unclear text, or removes one, or removes the text. The room is bounded,
-- which is why this may run when Redis is full. A text's specimens are the lines of one string.
local order, texts, counts, specimens = unpack(KEYS)
local action, id, specimen, text, now, max_specimens, max_texts = unpack(ARGV)
local call = redis.call

local function clear(name)
  call('HDEL', texts, name)
  call('HDEL', counts, name)
  call('HDEL', specimens, name)
  return call('ZREM', order, name)
end

if action == 'clear' then return clear(id) end

local lines, listed = {}, false
for line in string.gmatch(call('HGET', specimens, id) or '', '[^\n]+') do
  if line == specimen then listed = true else table.insert(lines, line) end
end
if action == 'add' then
  if listed then return 0 end
  table.insert(lines, specimen)
  if #lines > tonumber(max_specimens) then table.remove(lines, 1) end
  call('HSET', texts, id, text)
  call('ZADD', order, now, id)
elseif not listed then
  return 0
elseif #lines == 0 then
  return clear(id)
end
call('HSET', specimens, id, table.concat(lines, '\n'))
call('HINCRBY', counts, id, action == 'add' and 1 or -1)
if action == 'add' and call('ZCARD', order) > tonumber(max_texts) then
  clear(call('ZRANGE', order, 0, 0)[1])
end
return 1
