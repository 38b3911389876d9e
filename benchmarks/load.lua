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

function init(args)
  wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
  if #args == 1 then
    fixed = wrk.format(nil, nil, nil, io.open(args[1]):read("*a"))
  else
    prefix, patients, run = args[1], tonumber(args[2]), tonumber(args[3])
    math.randomseed(run)
  end
end

function request()
  if fixed then return fixed end
  sent = sent + 1
  local time = os.date("!%Y-%m-%dT%H:%M:%S", os.time() - 1) .. string.format(".%06dZ", sent % 1e6)
  local events = {}
  for place, each in ipairs(VITALS) do
    local value = each[2] + math.random() * each[3]
    events[place] = EVENT:format(prefix, sent % patients, each[1], value, each[4], time)
  end
  return wrk.format(nil, nil, nil, '{"events":[' .. table.concat(events, ",") .. "]}")
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"requests":%d,"rate":%f,"p50_ms":%f,"p99_ms":%f,"errors":%d}\n',
    summary.requests, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
