-- Counts a run's steps and time, and stops it for good at a limit.
local steps_max, memory_bytes = ...

local clock, sethook = os.clock, debug.sethook

local HOOK_STEPS = 100
local CALLS_PER_TIMING = 32
-- One instruction can copy or compare megabytes, so steps alone do not bound the time.
local SECONDS_MAX = math.max(0.25, steps_max / 4e6)
local OUT_OF_STEPS = ("stopped after %d steps"):format(steps_max)
local OUT_OF_TIME = ("stopped after %g s of processor time"):format(SECONDS_MAX)
local OUT_OF_MEMORY = ("stopped at the memory limit of %d bytes"):format(memory_bytes)

local meter = { stopped = false } -- or why it was
local calls, steps_left, deadline = 0, 0, nil

local function refuse()
  error(meter.stopped, 0)
end

-- From here on every instruction fails, so neither `pcall` nor `__close` can carry on.
local function stop(why)
  meter.stopped = why
  sethook(refuse, "", 1)
  refuse()
end

function meter.spend(steps)
  steps_left = steps_left - steps
  if steps_left < 0 then stop(OUT_OF_STEPS) end
end

-- Calls are hooked as well as instructions, since C can call C through a metamethod with none between.
local function hook(event)
  if event == "count" then
    meter.spend(HOOK_STEPS)
  else
    meter.spend(1)
    calls = calls + 1
    if calls % CALLS_PER_TIMING ~= 0 then return end
  end
  deadline = deadline or clock() + SECONDS_MAX
  if clock() > deadline then stop(OUT_OF_TIME) end
end

-- Only the script's coroutine has the hook.
function meter.start(thread)
  meter.stopped, steps_left, deadline = false, steps_max, nil
  sethook(thread, hook, "c", HOOK_STEPS)
end

-- The limit that ended a run with the error `cause`, or false.
function meter.limit_behind(cause)
  return meter.stopped or cause == "not enough memory" and OUT_OF_MEMORY
end

-- Passes on the results of `pcall`, unless it caught a limit.
function meter.uncaught(ok, ...)
  local why = not ok and meter.limit_behind((...))
  if why then stop(why) end
  return ok, ...
end

return meter
