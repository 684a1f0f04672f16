-- Lua's patterns, with the backtracking done in Lua, where the hook can stop it.
-- C still tests each single item of a pattern, which takes it linear time.
local find, sub, gsub = string.find, string.sub, string.gsub
local concat, unpack = table.concat, table.unpack

local patterns = {
  quick_work_max = 1e6, -- a call that cannot take more character tests than this is left to C
}
local SCAN_MAX = 2 ^ 27 -- the length of the text times that of the pattern
local CAPTURES_MAX = 32

local function as_string(value)
  if type(value) == "string" or type(value) == "number" then return tostring(value) end
  error("string expected, got " .. type(value), 0)
end

-- The worst case of a call, if that is small enough for C.
function patterns.quick_work(text, pattern, plain, replacement)
  local length, items = #as_string(text) + 2.0, as_string(pattern)
  local work = length * #items
  if work > SCAN_MAX then error("the text and the pattern are too long to search", 3) end
  if plain then return work end
  local _, repeats = gsub(items, "[*+-]", "")
  local _, balances = gsub(items, "%%[b1-9]", "")
  local _, choices = gsub(items, "%?", "")
  work = work * length ^ (repeats + balances) * 2 ^ choices
  if type(replacement) == "string" then work = work + length * #replacement end
  return work <= patterns.quick_work_max and work
end

local function malformed(why)
  error("malformed pattern (" .. why .. ")", 0)
end

-- Where the single character, class or set that starts at `at` ends.
local function class_end(pattern, at)
  local first = sub(pattern, at, at)
  if first == "%" then return at < #pattern and at + 1 or malformed("ends with '%'") end
  if first ~= "[" then return at end
  at = at + (sub(pattern, at + 1, at + 1) == "^" and 2 or 1)
  repeat
    if at > #pattern then malformed("missing ']'") end
    at = at + (sub(pattern, at, at) == "%" and 2 or 1)
  until sub(pattern, at, at) == "]"
  return at
end

local function class_item(pattern, at)
  local last = class_end(pattern, at)
  local class = sub(pattern, at, last)
  if #class == 1 and find(class, "[^%w.]") then class = "%" .. class end
  local count = string.match(pattern, "^[*+?-]", last + 1)
  return { probe = "^" .. class, run = "^" .. class .. "*", count = count }, count and last + 1 or last
end

local function compile(pattern, at)
  local items, open, closed = { captures = 0 }, {}, {}
  while at <= #pattern do
    local one, two, item, last = sub(pattern, at, at), sub(pattern, at, at + 1), nil, at
    if one == "(" then
      items.captures = items.captures + 1
      if items.captures > CAPTURES_MAX then error("too many captures", 0) end
      item = { opens = items.captures }
      if two == "()" then last, closed[item.opens] = at + 1, true else open[#open + 1] = item.opens end
    elseif one == ")" then
      item = { closes = table.remove(open) or error("invalid pattern capture", 0) }
      closed[item.closes] = true
    elseif two == "$" then
      item = { probe = "^$" }
    elseif two == "%b" or two == "%f" then
      if two == "%f" and sub(pattern, at + 2, at + 2) ~= "[" then malformed("missing '[' after '%f'") end
      last = two == "%b" and at + 3 or class_end(pattern, at + 2)
      item = { probe = "^" .. sub(pattern, at, last) }
    elseif find(two, "^%%%d") then
      item, last = { repeats = tonumber(sub(two, 2)) }, at + 1
      if not closed[item.repeats] then error("invalid capture index " .. two .. " in pattern", 0) end
    else
      item, last = class_item(pattern, at)
    end
    items[#items + 1], at = item, last + 1
  end
  if open[1] then error("unfinished capture", 0) end
  return items
end

-- The position after a match at `at` of the items from `index` on, or nil.
local function advance(search, at, index)
  local text, item = search.text, search.items[index]
  if not item then return at end
  if item.opens then
    search.starts[item.opens] = at
  elseif item.closes then
    search.ends[item.closes] = at - 1
  elseif item.repeats then
    local last = search.ends[item.repeats]
    local earlier = last and sub(text, search.starts[item.repeats], last)
    if not earlier or sub(text, at, at + #earlier - 1) ~= earlier then return nil end
    at = at + #earlier
  elseif item.count == "-" then
    repeat
      local after = advance(search, at, index + 1)
      if after then return after end
      at = at + 1
    until not find(text, item.probe, at - 1)
    return nil
  else
    local _, last = find(text, (item.count == "*" or item.count == "+") and item.run or item.probe, at)
    if item.count then
      for following = (last or at - 1) + 1, item.count == "+" and at + 1 or at, -1 do
        local after = advance(search, following, index + 1)
        if after then return after end
      end
    end
    if item.count or not last then return nil end
    at = last + 1
  end
  return advance(search, at, index + 1)
end

local function as_integer(value, default)
  return value == nil and default or math.tointeger(value) or error("integer expected", 0)
end

local function begin(text, pattern, from, may_anchor)
  text, pattern, from = as_string(text), as_string(pattern), as_integer(from, 1)
  local anchored = may_anchor and sub(pattern, 1, 1) == "^"
  local items = compile(pattern, anchored and 2 or 1)
  return {
    text = text, items = items, anchored = anchored, starts = {}, ends = {},
    at = math.max(from < 0 and #text + from + 1 or from, 1),
  }
end

-- The first and last position of the next match. An empty one cannot touch the one before.
local function next_match(search)
  if search.anchored and search.after then return nil end
  for at = search.at, search.anchored and math.min(search.at, #search.text + 1) or #search.text + 1 do
    local after = advance(search, at, 1)
    if after and after ~= search.after then
      search.at, search.after = after, after
      return at, after - 1
    end
  end
end

-- With no captures in the pattern, the text from `first` to `last` stands in, if they are given.
local function captures(search, first, last)
  local values = {}
  for number = 1, search.items.captures do
    local start, finish = search.starts[number], search.ends[number]
    values[number] = finish and sub(search.text, start, finish) or start
  end
  values[1] = values[1] or first and sub(search.text, first, last)
  return values
end

local function next_captures(search)
  local first, last = next_match(search)
  if first then return unpack(captures(search, first, last)) end
  return nil
end

function patterns.find(text, pattern, from)
  local search = begin(text, pattern, from, true)
  local first, last = next_match(search)
  if first then return first, last, unpack(captures(search)) end
  return nil
end

function patterns.match(text, pattern, from)
  return next_captures(begin(text, pattern, from, true))
end

function patterns.gmatch(text, pattern, from)
  local search = begin(text, pattern, from, false)
  return function() return next_captures(search) end
end

local function substitute(replacement, whole, values)
  local value
  if type(replacement) == "table" then
    value = replacement[values[1]]
  elseif type(replacement) == "function" then
    value = replacement(unpack(values))
  else
    value = gsub(as_string(replacement), "%%(.?)", function(code)
      return code == "%" and "%" or code == "0" and whole or values[tonumber(code) or 0]
        or error("invalid use of '%' in replacement string", 0)
    end)
  end
  return as_string(value or whole)
end

function patterns.gsub(text, pattern, replacement, most)
  local search, pieces, copied, count = begin(text, pattern, 1, true), {}, 0, 0
  most = as_integer(most, math.maxinteger)
  while count < most do
    local first, last = next_match(search)
    if not first then break end
    local whole = sub(search.text, first, last)
    pieces[#pieces + 1] = sub(search.text, copied + 1, first - 1)
    pieces[#pieces + 1] = substitute(replacement, whole, captures(search, first, last))
    copied, count = last, count + 1
  end
  return concat(pieces) .. sub(search.text, copied + 1), count
end

return patterns
