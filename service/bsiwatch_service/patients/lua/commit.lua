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

local FINAL, RETRACTED, CULTURE_BYTES = 1, 3, 131072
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
  -- A withdrawn value is always noted, since it may have been critical under an earlier limit.
  if sign < 0 or (under[code] and (millionths < under[code] or millionths >= start[code])) then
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
    local after, final
    for _, version in ipairs(list) do
      if version.known <= instant then
        if not after or beats(version, after) then after = version end
        if version.status == FINAL and (not final or beats(version, final)) then final = version end
      end
    end
    if after.status == RETRACTED then
      after = nil
    elseif final and final.recorded < NEVER and final.recorded > after.recorded then
      after = final
    end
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

local function add_culture(row)
  if call('HSETNX', facts, row, whole(revision + 1)) == 0 then return 'd' end
  -- Only the newest versions are kept, since only they can show a present infection.
  cultures = (cultures or call('HGET', meta, 'cultures') or '') .. row .. '\n'
  if #cultures > CULTURE_BYTES then
    cultures = cultures:sub(cultures:find('\n', #cultures - CULTURE_BYTES, true) + 1)
  end
  return 'a'
end

-- A stay event's row is its type, and then the fields of its class in core's clinical/events.py.
-- Rows with one `signature` say the same, and differ only in when they were `entered`.
local function stay_fact(row)
  local fields = cjson.decode(row)
  local function field(index) return fields[index] ~= cjson.null and fields[index] or nil end
  local kind, time = fields[1], fields[2]
  local fact = { row = row, subject = kind, restates = kind == 'admission', leaves = kind == 'discharge' }
  if kind == 'demographics' then
    fact.sender, fact.entered, fields[2] = field(5), time ~= 0 and time, 0
  else
    fact.subject = kind .. fields[3]
  end
  if kind == 'movement' then
    local step, icu, recorded = fields[4], fields[5], field(11)
    fact.account, fact.sender, fact.entered, fields[11] = field(10), field(12), recorded, 0
    fact.restates = step == 'admit' and fact.account and not recorded
    fact.leaves = step == 'discharge' or not icu
    if step == 'update' then fact.entered, fields[2] = recorded or time, 0 end
    if field(16) then fields[16] = 0 end
  end
  fact.signature = fact.entered and cjson.encode(fields)
  return fact
end

local stay_bytes, stays_changed = 0, false

local function drop_stay_event(index)
  local row = table.remove(stays, index).row
  stay_bytes = stay_bytes - #row - 1
  call('HDEL', facts, row)
end

-- The rule for resends mirrors `without_resends` in core's clinical/stays.py. Of a run of events
-- that say the same, only the first and the last are kept.
local function add_stay_event(row)
  local new, held = stay_fact(row), call('HEXISTS', facts, row) == 1
  if held and (new.leaves or not new.restates) then return 'd' end
  if not stays then
    local lines = call('HGET', meta, 'stays') or ''
    stays, stay_bytes = {}, #lines
    for line in lines:gmatch('[^\n]+') do stays[#stays + 1] = stay_fact(line) end
  end
  local latest, replaced, run = nil, nil, {}
  for index, fact in ipairs(stays) do
    if fact.subject == new.subject then
      latest = fact
      if fact.row == row then replaced = index end
      if new.signature and fact.signature == new.signature then
        run[#run + 1] = index
      elseif fact.sender == new.sender and not (new.account and fact.account == new.account) then
        run = {}
      end
    end
  end
  if held then
    if latest and (latest.row == row or not latest.restates) then return 'd' end
  elseif #run > 1 and new.entered >= stays[run[#run - 1]].entered then
    if new.entered <= stays[run[#run]].entered then return 'd' end
    replaced = stays[run[#run - 1]].entered <= stays[run[#run]].entered and run[#run] or nil
  end
  if replaced then drop_stay_event(replaced) end
  while stay_bytes + #row >= max_stay_bytes and not replaced do
    if not new.leaves then return 's' end
    drop_stay_event(1) -- A patient must always be able to leave.
  end
  stays[#stays + 1], stay_bytes, stays_changed = new, stay_bytes + #row + 1, true
  call('HSET', facts, row, whole(revision + 1))
  return 'a'
end

local outcomes, offset = {}, 1
while offset <= #packed do
  local kind = packed:sub(offset, offset)
  if kind == 'o' then
    outcomes[#outcomes + 1], offset = observe(offset + 1)
  else
    local row, after = struct.unpack('s', packed, offset + 1)
    outcomes[#outcomes + 1], offset = ({ s = add_stay_event, c = add_culture })[kind](row), after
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
  if stays_changed then
    local lines = {}
    for index, fact in ipairs(stays) do lines[index] = fact.row .. '\n' end
    call('HSET', meta, 'stays', concat(lines))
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
