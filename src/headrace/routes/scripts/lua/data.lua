-- JSON data in Lua, and a result as JSON text. Nothing here runs a script's metamethods.
--
-- Null is nil, except in an array, where `null` stands in so that no hole ends it early.
local depth_max, bytes_max, value_bytes = ...

local find, format, gsub, math_type = string.find, string.format, string.gsub, math.type

local data = { null = function() end } -- unlike a table, it cannot carry anything from run to run

local arrays = setmetatable({}, { __mode = "k" }) -- so that an empty one does not become an object
local null_keys = setmetatable({}, { __mode = "k" }) -- so that null members outlast the script

function data.mark_array(list)
  arrays[list] = true
  return list
end

function data.mark_nulls(object, keys)
  null_keys[object] = keys
  return object
end

local ESCAPED = '[\0-\31"\\]'
local ESCAPES = {}
for code = 0, 127 do ESCAPES[string.char(code)] = format("\\u%04x", code) end

local function quoted(text)
  if not utf8.len(text) then error("the result holds text that is not UTF-8", 0) end
  return '"' .. gsub(text, ESCAPED, ESCAPES) .. '"'
end

local function float(number)
  if number ~= number or math.abs(number) == math.huge then
    error(format("the result holds %s, which JSON cannot", number ~= number and "nan" or number), 0)
  end
  local text = format("%.17g", number)
  return find(text, "[.e]") and text or text .. ".0"
end

local bytes_left, encode

local function object(members, keys, depth)
  for _, key in ipairs(null_keys[members] or {}) do
    if rawget(members, key) == nil then keys[#keys + 1] = key end
  end
  for index, key in ipairs(keys) do
    if type(key) ~= "string" and math_type(key) ~= "integer" then
      error("the result has a key that is a " .. type(key), 0)
    end
    keys[index] = encode(tostring(key), depth) .. ":" .. encode(rawget(members, key), depth)
  end
  table.sort(keys) -- Lua's own order changes from process to process
  return "{" .. table.concat(keys, ",") .. "}"
end

local function container(members, depth)
  if depth > depth_max then error(format("the result is nested more than %d deep", depth_max), 0) end
  local keys, highest = {}, 0
  for key in next, members do
    keys[#keys + 1] = key
    highest = math_type(key) == "integer" and key > 0 and math.max(highest, key) or math.huge
  end
  if highest ~= #keys or highest == 0 and not arrays[members] then return object(members, keys, depth) end
  for index = 1, highest do keys[index] = encode(rawget(members, index), depth) end
  return "[" .. table.concat(keys, ",") .. "]"
end

function encode(value, depth)
  local kind = type(value)
  bytes_left = bytes_left - value_bytes - (kind == "string" and #value or 0)
  if bytes_left < 0 then error(format("the result is larger than %d bytes", bytes_max), 0) end
  if kind == "string" then return quoted(value) end
  if kind == "table" then return container(value, depth + 1) end
  if math_type(value) == "float" then return float(value) end
  if kind == "number" or kind == "boolean" then return tostring(value) end
  if value == nil or value == data.null then return "null" end
  error("the result holds a " .. kind .. ", which JSON cannot", 0)
end

function data.to_json(value)
  bytes_left = bytes_max
  return encode(value, 0)
end

return data
