--   pin:KEY  hash: owner, target, expires

-- The caller's clock decides when a pin expires. The server frees it this much later.
local margin = 60000

local function load_pin(key, now)
  local v = call('HMGET', prefix .. 'pin:' .. key, 'owner', 'target', 'expires')
  if v[1] and tonumber(v[3]) > now then return v[1], v[2], tonumber(v[3]) end
end

-- The arguments are now, and then key, owner, target and expires for each pin.
local function put_pins(args)
  record_format()
  local now = tonumber(args[1])
  for i = 2, #args, 4 do
    local key, owner, target, expires = unpack(args, i, i + 3)
    if (load_pin(key, now) or owner) == owner then
      call('HSET', prefix .. 'pin:' .. key, 'owner', owner, 'target', target, 'expires', expires)
      call('PEXPIRE', prefix .. 'pin:' .. key, integer(expires - now + margin))
    end
  end
  return {}
end

-- The arguments are now, and then the keys.
local function pins(args)
  local list = {}
  for i = 2, #args do
    local owner, target, expires = load_pin(args[i], tonumber(args[1]))
    if owner then append(list, args[i], owner, target, expires) end
  end
  return list
end
