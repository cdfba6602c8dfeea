-- Sends the requests of a file in rotation. Arguments: the file, the first request's number, and, to check every
-- reply, the text that it must have.
local MARK = "@unique@unique@unique@unique@uni"
local requests, marks, sent, threads = {}, {}, 0, {}
wrong, example = 0, ""

function setup(thread)
  threads[#threads + 1] = thread
end

function init(args)
  for text in assert(io.open(args[1], "rb")):read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = text
    marks[#requests] = text:find(MARK, 1, true) or false
  end
  sent = tonumber(args[2])
  -- wrk reads replies only if `response` exists, and timed runs go without that cost.
  if args[3] then
    response = function(status, _, body)
      if status ~= 200 or not body:find(args[3], 1, true) then
        wrong, example = wrong + 1, status .. " " .. body:sub(1, 600)
      end
    end
  end
end

-- Keys in the wild are random, so the count goes behind a scrambled prefix.
local function unique()
  return string.format("%08x%024x", sent * 40503 % 4294967291 * 65521 % 4294967291, sent)
end

function request()
  sent = sent + 1
  local index = sent % #requests + 1
  local text, at = requests[index], marks[index]
  return at and text:sub(1, at - 1) .. unique() .. text:sub(at + #MARK) or text
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    "RESULT %d %d %d %d %d %d %d %s",
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.timeout, errors.status,
    threads[1]:get("wrong"), threads[1]:get("example")
  ))
end
