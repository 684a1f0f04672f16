-- Requests for wrk. Its arguments: above or update, the number of entities, and a file with a value on each line.
local kind, count, values = nil, 0, {}
local json = { ["Content-Type"] = "application/json" }

function init(arguments)
  kind, count = arguments[1], tonumber(arguments[2])
  for line in io.lines(arguments[3]) do values[#values + 1] = line end
  math.randomseed(os.time()) -- or each run would repeat the requests of the last
end

function request()
  local value = values[math.random(#values)]
  if kind == "above" then
    return wrk.format("GET", "/ngsi-ld/v1/entities?type=Room&q=co2%3E" .. value)
  end
  local path = "/ngsi-ld/v1/entities/urn:ngsi-ld:Room:" .. math.random(0, count - 1) .. "/attrs"
  return wrk.format("PATCH", path, json, '{"co2":{"type":"Property","value":' .. value .. '}}')
end
