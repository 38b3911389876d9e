#!lua
-- Applies one patient's events, and returns the revision and a letter for each event:
-- a accepted, d duplicate, j journalled only, v or s over a limit. For a retired patient it does
-- nothing, and returns who took their place.
local meta, versions, changes, facts, journal, due, unscored, moved = unpack(KEYS)
local member, packed = ARGV[1], ARGV[3]
local at, oldest, since, received, max_versions, max_stay_bytes, mode, limits_at =
  struct.unpack('<ddddddc1', ARGV[2])
-- After those numbers come each watched variable's code and critical limits.
local under, start = {}, {}
for offset = limits_at, #ARGV[2], 18 do
  local code, low, high = struct.unpack('<I2dd', ARGV[2], offset)
  under[code], start[code] = low, high
end
local due_hour, ATOMIC, MOVED = floor(since / HOUR), 'w', 'm'

local call, pack, concat = redis.call, struct.pack, table.concat
local state = call('HMGET', meta, 'revision', 'at', 'floor', 'due', 'into')
if state[5] then return { false, state[5] } end
local revision, stays, cultures = tonumber(state[1]) or 0, nil, nil
at = math.max(at, tonumber(state[2]) or at)
oldest = math.max(oldest, tonumber(state[3]) or oldest)

local RETRACTED, CULTURE_BYTES = 3, 131072
local made, identities, blocks, newest = {}, {}, {}, -NEVER

local function change(known, time, code, sign, millionths)
  local hour = floor(time / HOUR)
  made[#made + 1] = pack(CHANGE, known, hour, code, sign, sign * millionths)
  local number = floor(hour / BLOCK_HOURS)
  local block = blocks[number]
  if not block then
    block = { counts = {}, sums = {} }
    blocks[number] = block
  end
  local key = pack('<I2I2', hour % 65536, code)
  block.counts[key] = (block.counts[key] or 0) + sign
  block.sums[key] = (block.sums[key] or 0) + sign * millionths
  if under[code] and (millionths < under[code] or millionths >= start[code]) then
    block.readings = block.readings or {}
    table.insert(block.readings, pack(READING, known, time, code, sign, millionths))
  end
end

-- Returns a block's cells with its changes added.
local function updated(held, block)
  local offsets, key_at, parts, from = {}, {}, {}, 1
  local counts, sums = block.counts, block.sums
  for key, count in pairs(counts) do
    local offset = held:find(key, 1, true)
    while offset and offset % CELL_SIZE ~= 1 do offset = held:find(key, offset + 1, true) end
    if offset then
      offsets[#offsets + 1], key_at[offset] = offset, key
    else
      -- A new cell goes at the front, where `find` looks first.
      parts[#parts + 1] = key .. pack('<i4d', count, sums[key])
    end
  end
  table.sort(offsets)
  for _, offset in ipairs(offsets) do
    local key, hour, code, count, sum = key_at[offset], struct.unpack(CELL, held, offset)
    if offset > from then parts[#parts + 1] = held:sub(from, offset - 1) end
    parts[#parts + 1] = pack(CELL, hour, code, count + counts[key], sum + sums[key])
    from = offset + CELL_SIZE
  end
  parts[#parts + 1] = held:sub(from)
  return concat(parts)
end

-- `beats` and `transitions` mirror core's clinical/versions.py.
local function beats(later, earlier)
  local rank, other = math.min(later.status, 2), math.min(earlier.status, 2)
  if rank ~= other then return rank > other end
  if later.recorded == NEVER or earlier.recorded == NEVER then return true end
  for _, field in ipairs({ 'recorded', 'status', 'time', 'millionths' }) do
    if later[field] ~= earlier[field] then return later[field] > earlier[field] end
  end
  return false
end

local function transitions(held, sign, net)
  local list, instants = {}, {}
  for offset = 1, #held, VERSION_SIZE do
    local version = { offset = offset }
    version.status, version.time, version.millionths, version.recorded = struct.unpack(VERSION, held, offset)
    version.known = known_at(version.time, version.recorded)
    list[#list + 1], instants[#list + 1] = version, version.known
  end
  table.sort(instants)
  local function count(instant, version, amount)
    local key = pack('<ddd', instant, version.time, version.millionths)
    if not net[key] then net[#net + 1], net[key] = key, 0 end
    net[key] = net[key] + amount
  end
  local before
  for _, instant in ipairs(instants) do
    local after
    for _, version in ipairs(list) do
      if version.known <= instant and (not after or beats(version, after)) then after = version end
    end
    if after.status == RETRACTED then after = nil end
    if after ~= before then
      if before then count(instant, before, -sign) end
      if after then count(instant, after, sign) end
    end
    before = after
  end
end

local function add_version(identity, code, version, held)
  for offset = 1, #held, VERSION_SIZE do
    if held:sub(offset, offset + VERSION_SIZE - 1) == version then return 'd' end
  end
  if #held >= max_versions * VERSION_SIZE then return 'v' end
  local net = {}
  transitions(held, -1, net)
  transitions(held .. version, 1, net)
  for _, key in ipairs(net) do
    local known, time, millionths = struct.unpack('<ddd', key)
    if net[key] ~= 0 then
      change(known, time, code, net[key], millionths)
      if known > newest then newest = known end
    end
  end
  call('HSET', versions, identity, held .. version)
  return 'a'
end

local function observe(offset)
  local code, version, identity, _, after = struct.unpack('<I2c25ss', packed, offset)
  local status, time, millionths, recorded = struct.unpack(VERSION, version)
  local known, outcome = known_at(time, recorded), 'a'
  if known >= oldest and call('HSETNX', versions, identity, version) == 1 then
    if status ~= RETRACTED then change(known, time, code, 1, millionths) end
  else
    local held = call('HGET', versions, identity)
    outcome = held and add_version(identity, code, version, held) or 'j'
  end
  if outcome == 'a' then
    identities[#identities + 1] = identity
    if known > newest then newest = known end
  end
  return outcome, after
end

local function note(offset, of_stay)
  local row, after = struct.unpack('s', packed, offset)
  if call('HEXISTS', facts, row) == 1 then return 'd', after end
  if of_stay then
    stays = stays or call('HGET', meta, 'stays') or ''
    if #stays + #row >= max_stay_bytes then return 's', after end
    stays = stays .. row .. '\n'
  else -- Only the newest versions are kept, since only they can show a present infection.
    cultures = (cultures or call('HGET', meta, 'cultures') or '') .. row .. '\n'
    if #cultures > CULTURE_BYTES then
      cultures = cultures:sub(cultures:find('\n', #cultures - CULTURE_BYTES, true) + 1)
    end
  end
  call('HSET', facts, row, whole(revision + 1))
  return 'a', after
end

local outcomes, offset = {}, 1
while offset <= #packed do
  local kind = packed:sub(offset, offset)
  if kind == 'o' then
    outcomes[#outcomes + 1], offset = observe(offset + 1)
  else
    outcomes[#outcomes + 1], offset = note(offset + 1, kind == 's')
  end
end
outcomes = concat(outcomes)
if mode == ATOMIC then outcomes = outcomes:gsub('[vs]', 'j') end

local revision_text = state[1] or '0'
if outcomes:find('a', 1, true) then
  revision_text = whole(revision + 1)
  call('HSET', meta, 'revision', revision_text, 'at', whole(at))
  for number, block in pairs(blocks) do
    local field = whole(number)
    call('HSET', meta, field, updated(call('HGET', meta, field) or '', block))
    if block.readings then
      field = field .. '!'
      call('HSET', meta, field, (call('HGET', meta, field) or '') .. concat(block.readings))
    end
  end
  if #identities > 0 then
    local header = pack(CHANGES_HEADER, revision + 1, #made)
    call('ZADD', changes, whole(newest), header .. concat(made) .. cmsgpack.pack(identities))
  end
  if stays then
    call('HSET', meta, 'stays', stays)
    -- It must always rise, since boards read on from the last that they saw.
    local time, top = call('TIME'), call('ZRANGE', moved, -1, -1, 'WITHSCORES')[2]
    call('ZADD', moved, whole(math.max(time[1] * 1e6 + time[2], (tonumber(top) or 0) + 1)), member)
  end
  if cultures then call('HSET', meta, 'cultures', cultures) end
  if due_hour < (tonumber(state[4]) or NEVER) then
    call('ZADD', due, whole(due_hour), member)
    call('HSET', meta, 'due', whole(due_hour))
  end
  call('ZADD', unscored, 'NX', whole(received), member)
end
if mode ~= MOVED and outcomes:find('[aj]') then
  call('XADD', journal, '*', 'patient', member, 'revision', revision_text,
    'received_at', whole(since), 'events', packed, 'outcomes', outcomes)
end
return { revision_text, outcomes }
