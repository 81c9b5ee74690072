-- A job is submitted in two steps, so that none runs whose caller has been told
-- of a failure. Between them it is held: stored as cancelled, and in no queue.
-- Its field held names the submission that may withdraw it.

-- How long a held job counts against max_count.
local holding_time = 10000

local function by_key(key)
  local id = key ~= '' and call('HGET', job_keys, key)
  local job = id and load_job(id)
  return job and job.key == key and job
end

local function is_full(size, max_count, max_bytes, now)
  local total = load_totals()
  call('ZREMRANGEBYSCORE', held, '-inf', now - holding_time)
  if max_count > 0 and total.unfinished + call('ZCARD', held) >= max_count then return true end
  if max_bytes == 0 or total.bytes + size <= max_bytes then return false end
  return total.bytes == total.bytes_again or recount() + size > max_bytes
end

local function hold(id, queue, owner, key, fingerprint, created, deadline, keep, payload, payload_crc, max_count, max_bytes)
  local first = load_job(id) or by_key(key)
  if first then
    if first.held and first.fingerprint == fingerprint then call('HSET', first.hash, 'held', id) end
    return describe(first)
  end
  local size = record_size + #queue + #payload
  if is_full(size, tonumber(max_count), tonumber(max_bytes), created) then return refuse('FULL') end

  record_format()
  call('HSET', job_key(id), 'q', redis.sha1hex(queue), 'status', 'cancelled', 'ended', deadline, 'held', id,
    'queue', queue, 'owner', owner, 'key', key, 'fingerprint', fingerprint,
    'created', created, 'deadline', deadline, 'keep', keep, 'size', integer(size), 'payload', payload, 'payload_crc', payload_crc)
  local job = read_job(id)
  call('HSET', job.hash, 'sum', sum_of(job))
  if key ~= '' then call('HSET', job_keys, key, id) end
  count_bytes(size)
  call('ZADD', held, created, id)
  call('ZADD', due, deadline + keep, id)
  return describe(job)
end

local function confirm(id)
  local job = load_job(id)
  if job and job.held then
    call('HSET', job.hash, 'status', 'queued')
    call('HDEL', job.hash, 'held', 'ended')
    call('HINCRBY', totals, 'unfinished', 1)
    call('ZREM', held, id)
    call('ZADD', due, job.deadline, id)
    enqueue(job)
  end
  return describe(job)
end

local function withdraw(id)
  local job = load_job(id)
  if job and job.held == id then forget(job) end
  return {}
end

local function find(key)
  local job = by_key(key)
  return describe(job and not job.held and job)
end
