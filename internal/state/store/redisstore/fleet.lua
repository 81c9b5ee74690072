--   fleet:instances  sorted set: each instance, by when its lease lapses
--   fleet:seats      hash: 'of:INSTANCE' to its seats, and 'sum:CAPACITY' to the sums over seats
--   fleet:line:CAPACITY  sorted set: see divide
--   fleet:cooldowns  stream: the latest cooldowns
--
-- All times here are the server's, so instances' clocks need not agree.

-- Instances rebuild all this within moments, so it is not worth a write to disk or to a replica.
pcall(redis.set_repl, redis.REPL_NONE)

local instances, seats, cooldowns = prefix .. 'fleet:instances', prefix .. 'fleet:seats', prefix .. 'fleet:cooldowns'
local most_cooldowns = 1000
-- How long the keys outlive the last instance.
local linger = 60000

local function line_of(name) return prefix .. 'fleet:line:' .. name end

local function server_time()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A value is followed by its digest, unless an instance that knows none has written it.
local function write(field, value)
  local packed = cmsgpack.pack(value)
  call('HSET', seats, field, packed .. cmsgpack.pack(redis.sha1hex(packed)))
end

local function read(field)
  local packed = call('HGET', seats, field)
  if not packed then return nil end
  local value, sum = cmsgpack.unpack(packed)
  if sum and sum ~= redis.sha1hex(string.sub(packed, 1, -#cmsgpack.pack(sum) - 1)) then error('a seat is damaged') end
  return value
end

local function sums_of(name)
  return read('sum:' .. name) or {seats = 0, busy = 0, wanted = 0, allotted = 0, held = 0}
end

-- count adds a seat to the sums, or with a sign of -1 takes it out.
local function count(sums, seat, sign)
  sums.seats = sums.seats + sign
  sums.busy = sums.busy + sign * math.min(seat.wanted, 1)
  sums.wanted = sums.wanted + sign * seat.wanted
  sums.allotted = sums.allotted + sign * seat.allotted
  sums.held = sums.held + sign * seat.held
  return sums
end

local function save_sums(name, sums)
  if sums.seats > 0 then
    write('sum:' .. name, sums)
  else
    call('HDEL', seats, 'sum:' .. name)
  end
end

local function vacate(instance, held)
  for name, seat in pairs(held) do
    save_sums(name, count(sums_of(name), seat, -1))
    call('ZREM', line_of(name), instance)
  end
end

local function leave(instance)
  local record = read('of:' .. instance)
  if record then vacate(instance, record.seats) end
  call('HDEL', seats, 'of:' .. instance)
  call('ZREM', instances, instance)
  return {}
end

-- take_seats lists a share and the others' demand for each need, and returns the new seats.
local function take_seats(list, instance, needs, before, now)
  local taken = {}
  for _, need in ipairs(needs) do
    local name, others = need.name, sums_of(need.name)
    if before[name] then count(others, before[name], -1) end
    local seat, share = divide(instance, need, before[name] or {}, others, line_of(name), now)
    append(list, share, others.seats, others.wanted)
    save_sums(name, count(others, seat, 1))
    if seat.allotted < seat.wanted then call('PEXPIRE', line_of(name), linger) end
    taken[name], before[name] = seat, nil
  end
  vacate(instance, before)
  return taken
end

-- trade_cooldowns publishes an instance's cooldowns, lists those of the others
-- after the entry seen, and returns the last entry.
local function trade_cooldowns(list, instance, own, seen, now)
  for _, c in ipairs(own) do
    call('XADD', cooldowns, 'MAXLEN', most_cooldowns, '*', 'from', instance, 'name', c.name, 'ends', integer(now + c.left))
    if call('PTTL', cooldowns) < c.left + linger then call('PEXPIRE', cooldowns, integer(c.left + linger)) end
  end
  for _, entry in ipairs(call('XRANGE', cooldowns, '(' .. seen, '+')) do
    local _, from, _, name, _, ends = unpack(entry[2])
    if from ~= instance and ends - now > 0 then append(list, name, ends - now) end
    seen = entry[1]
  end
  return seen
end

local function try_exchange(report, lease, now)
  for _, dead in ipairs(call('ZRANGE', instances, '-inf', now, 'BYSCORE')) do leave(dead) end

  local instance = report.instance
  local record = read('of:' .. instance)
  -- A report that its sender gave up on may arrive after a later one.
  if record and record.sequence >= report.sequence then return refuse('OVERTAKEN') end

  call('ZADD', instances, now + lease, instance)
  local list = {record and 0 or 1, call('ZCARD', instances)}
  local taken = take_seats(list, instance, report.needs or {}, record and record.seats or {}, now)
  write('of:' .. instance, {sequence = report.sequence, seats = taken})
  call('PEXPIRE', instances, linger)
  call('PEXPIRE', seats, linger)

  local seen = trade_cooldowns(list, instance, report.cooldowns or {}, record and report.seen or '0-0', now)
  table.insert(list, 1, seen)
  return list
end

-- exchange starts the fleet afresh if its state cannot be read, as when the server has lost it.
local function exchange(report, lease, now)
  local ok, list = pcall(try_exchange, report, lease, now)
  if ok then return list end
  call('DEL', instances, seats, cooldowns)
  return try_exchange(report, lease, now)
end
