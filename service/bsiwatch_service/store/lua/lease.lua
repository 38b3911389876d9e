#!lua flags=allow-oom
-- Takes or renews a lease. Returns its fencing token, or 0 if another holds it. The token is the
-- time of taking it in microseconds, so it grows even if Redis is restored from a backup.
local holder, token = (redis.call('GET', KEYS[1]) or ''):match('^(%w+) (%d+)$')
if holder and holder ~= ARGV[1] then return 0 end
if not holder then
  local now = redis.call('TIME')
  token = whole(math.max(now[1] * 1e6 + now[2], ARGV[3] + 1))
end
if not holder or redis.call('PTTL', KEYS[1]) < ARGV[2] * 0.75 then
  redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. token, 'PX', ARGV[2])
end
return token
