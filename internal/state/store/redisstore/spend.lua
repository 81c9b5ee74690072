--   spend:sum:KEY            string: a sum, which expires
--   spend:sequence:INSTANCE  string: the last batch that added to the sums
--   spend:seats              hash: instance to what it tells the others
--   reports                  hash: id to the digest of a report, and then the report
--
-- Sums stay text, since Lua's numbers hold only 53 bits.

local seats, reports = prefix .. 'spend:seats', prefix .. 'reports'

local function stored_number(key)
  local text = call('GET', key)
  if text and #text <= 19 and string.match(text, '^[1-9]%d*$') then return text end
  return '0'
end

local function less(a, b) return #a < #b or #a == #b and a < b end

local function post(batch, seat, keep)
  local sequence = prefix .. 'spend:sequence:' .. batch.instance
  local new = less(stored_number(sequence), batch.sequence)
  local list, added = {}, false
  for _, entry in ipairs(batch.entries or {}) do
    local key = prefix .. 'spend:sum:' .. entry.key
    local stored = stored_number(key)
    local sum, adds = less(stored, entry.floor) and entry.floor or stored, new and entry.add ~= '0'
    if adds or sum ~= stored then call('SET', key, sum, 'PX', entry.ttl) end
    if adds then
      call('INCRBY', key, entry.add)
      sum, added = call('GET', key), true
    end
    append(list, sum)
  end
  if added then
    record_format()
    call('SET', sequence, batch.sequence, 'PX', keep)
  end

  -- Seats are renewed within moments, so they are not worth a write to disk or to a replica.
  pcall(redis.set_repl, redis.REPL_NONE)
  for _, gone in ipairs(batch.unseat or {}) do call('HDEL', seats, gone) end
  call('HDEL', seats, batch.instance)
  for _, value in ipairs(call('HGETALL', seats)) do append(list, value) end
  call('HSET', seats, batch.instance, seat)
  call('PEXPIRE', seats, keep)
  return list
end

local function report_ids()
  local ids = call('HKEYS', reports)
  table.sort(ids)
  return ids
end

local function put_report(id, report, most)
  record_format()
  call('HSET', reports, id, digest(report) .. report)
  local ids = report_ids()
  for i = 1, #ids - most do call('HDEL', reports, ids[i]) end
  return {}
end

local function list_reports()
  local list = {}
  for _, id in ipairs(report_ids()) do
    local value = call('HGET', reports, id)
    local report = string.sub(value, 41)
    if digest(report) == string.sub(value, 1, 40) then append(list, report) end
  end
  return list
end
