-- Put before each script. The layouts are those of codec.py and of core's charts.py.
local HOUR, BLOCK_HOURS = 3600e6, 6
local CELL, CELL_SIZE = '<I2I2i4d', 16 -- wrapped hour, code, count, sum
local CHANGE, CHANGE_SIZE = '<i8i4I2i4d', 26 -- known, hour, code, count, sum
local READING = '<i8i8I2bd' -- known, time, code, sign, millionths
local CHANGES_HEADER, CHANGES_HEADER_SIZE = '<dI4', 12 -- revision, number of changes
local VERSION, VERSION_SIZE = '<Bddd', 25 -- status, time, millionths, recorded_at
local floor, NEVER = math.floor, math.huge

-- Lua's own conversion keeps only 14 digits.
local function whole(number)
  return string.format('%d', number)
end

local function known_at(time, recorded)
  if recorded == NEVER or recorded < time then return time end
  return recorded
end
