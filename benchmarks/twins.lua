-- Requests for wrk. Its arguments: retrieve, update or query, and the number of entities.
local kind, count, sent = nil, 0, 0
local json = { ["Content-Type"] = "application/json" }

function init(arguments)
  kind, count = arguments[1], tonumber(arguments[2])
  math.randomseed(os.time()) -- or each run would ask for the entities of the last
end

function request()
  local number = math.random(0, count - 21)
  local entity = "/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:" .. number
  sent = sent + 1
  if kind == "retrieve" then
    return wrk.format("GET", entity)
  elseif kind == "update" then
    return wrk.format("PATCH", entity .. "/attrs", json, '{"flow":{"type":"Property","value":' .. sent .. '.5}}')
  end
  return wrk.format("GET", "/ngsi-ld/v1/entities?type=Pump&q=serial==" .. number .. ".." .. (number + 19))
end
