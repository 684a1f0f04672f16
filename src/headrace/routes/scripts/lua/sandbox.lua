-- Loads a script, and gives the function that runs it, each time with fresh globals.
local source, meter, data, library = ...

local CAUSE_BYTES_MAX = 300

local function described(cause)
  if type(cause) ~= "string" and type(cause) ~= "number" then return "the error is a " .. type(cause) end
  local text = string.sub(cause, 1, CAUSE_BYTES_MAX)
  return utf8.len(text) and text or (string.gsub(text, "[\128-\255]", "?"))
end

local chunk, fault = load(source, "=script", "t", {})
if not chunk then return nil, described(fault) end

library.null = data.null
local strings = getmetatable("")
strings.__index, strings.__metatable = library.string, false

local GLOBALS = {
  __metatable = false,
  -- A library reaches a run through a table of its own, so that changes to it last no longer.
  __index = function(globals, name)
    local value = name == "_G" and globals or library[name]
    if type(library[name]) == "table" then
      value = setmetatable({}, { __index = value, __metatable = false })
    end
    if value ~= nil then rawset(globals, name, value) end
    return value
  end,
}

-- Gives "ok" and the result, or "failed" or "stopped" and the cause.
local function run(globals, as_json)
  local thread = coroutine.create(chunk)
  debug.setupvalue(chunk, 1, setmetatable(globals, GLOBALS))
  meter.start(thread)
  local ok, result = coroutine.resume(thread)
  debug.setupvalue(chunk, 1, nil)
  if ok and not meter.stopped then
    if not as_json then return "ok", result ~= nil and result ~= false and result ~= data.null end
    ok, result = pcall(data.to_json, result)
    if ok then return "ok", result end
  end
  local limit = meter.limit_behind(result)
  if limit then return "stopped", limit end
  return "failed", described(result)
end

return run, nil
