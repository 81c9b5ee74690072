-- The rule that divides one capacity. It sees only this instance's seat and the
-- sums over all other seats, so its cost does not grow with the fleet.
--
-- A seat has:
--   wanted    the slots that the instance could use now
--   allotted  the slots that are its due
--   held      the slots that it may be using: its share, or more in flight
--   odd       since when it has had an odd slot, one left over by rounding, or nil

-- How long an instance keeps an odd slot that another is waiting for.
local turn = 500

-- portion is an instance's due in whole slots, and whether it has use for an odd one.
local function portion(capacity, wanted, others)
  local instances, demand = others.seats + 1, others.wanted + wanted
  if instances == 1 then return capacity, false end
  if demand > capacity then return math.floor(capacity * wanted / demand), capacity * wanted % demand > 0 end

  -- Idle instances take half of an even part of the spare slots, and busy ones the rest.
  local spare, busy = capacity - demand, others.busy + math.min(wanted, 1)
  local margin = math.floor(spare / (2 * instances))
  if wanted > 0 then margin = math.floor((spare - margin * (instances - busy)) / busy) end
  return wanted + margin, margin == 0
end

-- divide returns an instance's new seat and its share. line is the key of the
-- instances that wait for an odd slot, in order of arrival.
local function divide(instance, need, before, others, line, now)
  local wanted = math.min(need.wanted, need.capacity)
  local due, wants_odd = portion(need.capacity, wanted, others)
  local free = need.capacity - others.allotted - due
  local seat = {wanted = wanted}

  local waiting = call('ZCARD', line)
  if wants_odd and before.odd then
    if free > waiting or (free > 0 and now - before.odd < turn) then seat.odd = before.odd end
  elseif wants_odd and free > (waiting > 0 and call('ZRANK', line, instance) or waiting) then
    seat.odd = now
  end
  seat.allotted = due + (seat.odd and 1 or 0)

  if seat.allotted < wanted and not seat.odd then
    call('ZADD', line, 'NX', now, instance)
  elseif waiting > 0 then
    call('ZREM', line, instance)
  end

  -- Slots change hands only once their last user has said that it is off them.
  local share = math.max(0, math.min(seat.allotted, need.capacity - others.held))
  seat.held = math.max(share, need.holding)
  if seat.odd and share < seat.allotted then seat.odd = now end -- its turn has yet to begin
  return seat, share
end
