-- For wrk: posts the body given after `--`, each time under a new idempotency key, and ends with a line of JSON.
local sent = 0

function init(args)
  wrk.method, wrk.body = "POST", args[1]
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  sent = sent + 1
  wrk.headers["Idempotency-Key"] = "post-" .. sent
  return wrk.format()
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"per_s": %f, "p50_ms": %f, "p99_ms": %f, "errors": %d}',
    1e6 * summary.requests / summary.duration,
    latency:percentile(50) / 1000,
    latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
