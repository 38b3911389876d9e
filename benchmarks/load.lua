-- For wrk. With one argument, it posts that file. With three (prefix, patients, run), it posts
-- seven new vitals for each patient in turn.
local fixed, prefix, patients, run
local sent = 0
local VITALS = {
  { "heart_rate", 70, 40, "/min" }, { "sbp", 100, 50, "mm[Hg]" }, { "dbp", 50, 30, "mm[Hg]" },
  { "map", 65, 30, "mm[Hg]" }, { "respiratory_rate", 12, 14, "/min" },
  { "temperature", 36, 3, "Cel" }, { "spo2", 92, 8, "%" },
}
local EVENT = '{"type":"observation","patient":"%s%d","variable":"%s","value":%.1f,"unit":"%s","time":"%s"}'

-- The generator shares the cores, so each patient's requests are made beforehand but for the time.
local TIME, KINDS = "0000-00-00T00:00:00.000000Z", 4
local pieces, second, stamp = {}, nil, nil

local function prepare(patient)
  local events, parts = {}, {}
  for place, each in ipairs(VITALS) do
    local value = each[2] + math.random() * each[3]
    events[place] = EVENT:format(prefix, patient, each[1], value, each[4], TIME)
  end
  local whole = wrk.format(nil, nil, nil, '{"events":[' .. table.concat(events, ",") .. "]}")
  for part in (whole .. TIME):gmatch("(.-)" .. TIME:gsub("%p", "%%%0")) do parts[#parts + 1] = part end
  return parts
end

function init(args)
  wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
  if #args == 1 then
    fixed = wrk.format(nil, nil, nil, io.open(args[1]):read("*a"))
  else
    prefix, patients, run = args[1], tonumber(args[2]), tonumber(args[3])
    math.randomseed(run)
    for number = 0, KINDS * patients - 1 do pieces[number] = prepare(number % patients) end
  end
end

function request()
  if fixed then return fixed end
  sent = sent + 1
  if second ~= os.time() then
    second = os.time()
    stamp = os.date("!%Y-%m-%dT%H:%M:%S", second - 1)
  end
  return table.concat(pieces[sent % (KINDS * patients)], ("%s.%06dZ"):format(stamp, sent % 1e6))
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"requests":%d,"rate":%f,"p50_ms":%f,"p99_ms":%f,"errors":%d}\n',
    summary.requests, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
