-- What a script may call. The hook cannot interrupt C, so each C function that could run for
-- longer than it takes to fill the memory is replaced, or has its work counted beforehand.
local meter, patterns = ...

local raw_metatable = debug.getmetatable
local ELEMENTS_PER_STEP = 8
local STEPS_PER_INHERITED_ELEMENT = 64 -- it may be looked up through a chain of 2,000 tables

local function selection(from, names)
  local selected = {}
  for name in names:gmatch("%S+") do selected[name] = from[name] end
  return selected
end

local safe = selection(_G, [[assert error getmetatable ipairs next pairs rawequal rawget rawlen rawset
  select tonumber tostring type _VERSION]])
safe.string = selection(string, "byte char format len lower pack packsize reverse sub unpack upper")
safe.table = selection(table, "pack")
safe.utf8 = selection(utf8, "char charpattern codepoint codes len offset")
safe.math = selection(math, [[abs acos asin atan ceil cos deg exp floor fmod huge log max maxinteger min
  mininteger modf pi rad random sin sqrt tan tointeger type ult]])

function safe.pcall(...)
  return meter.uncaught(pcall(...))
end

local function handled(handler, ok, ...)
  if ok then return ok, ... end
  return false, (select(2, safe.pcall(handler, (...))))
end

-- Lua would call the handler of an error from the hook with hooks off, so ours runs afterwards.
function safe.xpcall(call, handler, ...)
  return handled(handler, safe.pcall(call, ...))
end

function safe.setmetatable(object, metatable)
  if type(metatable) == "table" and rawget(metatable, "__gc") ~= nil then
    error("__gc is not available", 2) -- finalisers run with hooks off
  end
  return setmetatable(object, metatable)
end

function safe.string.rep(text, count, separator)
  if text == "" and (separator or "") == "" then return "" end
  return string.rep(text, count, separator)
end

for _, name in ipairs { "find", "match", "gmatch", "gsub" } do
  safe.string[name] = function(text, pattern, ...)
    local plain, replacement = name == "find" and select(2, ...), name == "gsub" and ...
    local work = patterns.quick_work(text, pattern, plain, replacement)
    if not work then return patterns[name](text, pattern, ...) end
    meter.spend(work // 1000)
    return string[name](text, pattern, ...)
  end
end

-- `#` can be enormous for a small table, and `__len` could answer C differently from us.
local function length(list)
  if type(list) ~= "table" then error("table expected, got " .. type(list), 3) end
  local metatable = raw_metatable(list)
  if metatable and rawget(metatable, "__len") ~= nil then error("table functions do not take __len", 3) end
  return rawlen(list)
end

local function spend_on_range(first, last, list, other)
  local count = (tonumber(last) or 0) + 0.0 - (tonumber(first) or 0) -- a float cannot wrap round
  local inherits = raw_metatable(list) or raw_metatable(other)
  if count > 0 then
    meter.spend(inherits and count * STEPS_PER_INHERITED_ELEMENT or count // ELEMENTS_PER_STEP)
  end
end

function safe.table.insert(list, ...)
  if select("#", ...) > 1 then spend_on_range((...), length(list), list) end
  return table.insert(list, ...)
end

function safe.table.remove(list, position)
  if position then spend_on_range(position, length(list), list) end
  return table.remove(list, position)
end

function safe.table.move(list, first, last, to, other)
  spend_on_range(first, last, list, other)
  return table.move(list, first, last, to, other)
end

function safe.table.concat(list, separator, first, last)
  last = last or length(list)
  spend_on_range(first or 1, last, list)
  return table.concat(list, separator, first, last)
end

function safe.table.unpack(list, first, last)
  last = last or length(list)
  spend_on_range(first or 1, last, list)
  return table.unpack(list, first, last)
end

local function less(left, right)
  return left < right
end

function safe.table.sort(list, before)
  return table.sort(list, before or less) -- so that each comparison is a call
end

return safe
