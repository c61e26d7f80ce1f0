-- For wrk: sends the prebuilt requests of a file in turn, and prints its counts as one line of JSON.
-- Each request in the file follows its length, written as eight decimal digits.

local requests, turn = {}, 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for length in function() return file:read(8) end do
    requests[#requests + 1] = file:read(tonumber(length))
  end
  file:close()
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format('{"replies":%d,"refused":%d,"broken":%d,"microseconds":%d,"slowest":%d}',
    summary.requests, errors.status, broken, summary.duration, latency.max))
end
