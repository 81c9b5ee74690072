--   pin:KEY  hash: owner, target, expires, sum

-- The caller's clock decides when a pin expires. The server frees it this much later.
local margin = 60000

-- A sum starts with the expiry, since an instance that knows no sums leaves a stale one when it renews a pin.
local function sum_of(key, owner, target, expires) return expires .. ':' .. digest(key, owner, target) end

-- load_pin takes a damaged pin for none.
local function load_pin(key, now)
  local owner, target, expires, sum = unpack(call('HMGET', prefix .. 'pin:' .. key, 'owner', 'target', 'expires', 'sum'))
  if not owner or not target or (tonumber(expires) or 0) <= now then return nil end
  if sum and string.match(sum, '^%d*') == expires and sum ~= sum_of(key, owner, target, expires) then return nil end
  return owner, target, tonumber(expires)
end

-- The arguments are now, and then key, owner, target and expires for each pin.
local function put_pins(args)
  record_format()
  local now = tonumber(args[1])
  for i = 2, #args, 4 do
    local key, owner, target, expires = unpack(args, i, i + 3)
    if (load_pin(key, now) or owner) == owner then
      call('HSET', prefix .. 'pin:' .. key, 'owner', owner, 'target', target, 'expires', expires, 'sum', sum_of(key, owner, target, expires))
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
