-- Starts every script. Times and durations are in milliseconds. A script
-- returns a flat list, or a refusal.
--
--   format   string: the version of the layout

local call = redis.call
local prefix = string.sub(KEYS[1], 1, -#'format' - 1)

local function refuse(word)
  return redis.error_reply(word .. ' refused')
end

local recorded = call('GET', KEYS[1])
if recorded then
  -- A digit that is one bit away from this format's is a damaged one, and not a later format.
  local flipped = bit.bxor(string.byte(recorded) or 0, string.byte(version))
  if #recorded ~= 1 or bit.band(flipped, flipped - 1) ~= 0 then return refuse('NEWERFORMAT') end
end

local function record_format()
  if not recorded then call('SET', KEYS[1], version) end
end

-- Some servers would write a round number with an exponent.
local function integer(n)
  return string.format('%d', n)
end

local function digest(...)
  return redis.sha1hex(table.concat({...}, '\0'))
end

local function append(list, ...)
  for _, value in ipairs({...}) do list[#list + 1] = value end
  return list
end
