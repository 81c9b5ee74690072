local function hand_to(consumer, job)
  call('XCLAIM', job.stream, group, consumer, 0, job.entry, 'JUSTID')
end

local function requeue(job, not_before, now)
  local resting = not_before > now
  hand_to(resting and 'resting' or 'ready', job)
  call('HSET', job.hash, 'status', 'queued', 'token', '')
  call('ZADD', job.queued, job.created, job.id)
  call('ZADD', due, resting and math.min(not_before, job.deadline) or job.deadline, job.id)
end

local function finish(job, status, now)
  resize(job, -job.payload_size)
  job.status, job.ended = status, now
  call('HDEL', job.hash, 'payload', 'token')
  call('HSET', job.hash, 'status', status, 'ended', now, 'end_sum', end_sum_of(job))
  call('HINCRBY', totals, 'unfinished', -1)
  call('ZADD', due, now + job.keep, job.id)
  call('ZREM', job.queued, job.id)
  call('XACK', job.stream, group, job.entry)
  call('XDEL', job.stream, job.entry)
  if call('XLEN', job.stream) == 0 then
    call('DEL', job.stream)
    call('HDEL', queues, job.q)
  end
end

local function cancel(id, now)
  local job = load_job(id)
  if not job then return refuse('NOTFOUND') end
  if final[job.status] then return {0} end
  finish(job, 'cancelled', now)
  return {1}
end

local function delete(id)
  local job = load_job(id)
  if job and final[job.status] and not job.held then forget(job) end
  return {}
end

-- next_retry gives the first job that is ready for another try. It is older than any unread one.
local function next_retry(stream)
  local pending = call('XPENDING', stream, group, '-', '+', 1, 'ready')[1]
  return pending and (id_in(call('XRANGE', stream, pending[1], pending[1])[1]) or damaged())
end

local function next_unread(stream)
  local about = call('XINFO', 'GROUPS', stream)[1]
  for i = 1, #about, 2 do
    if about[i] == 'last-delivered-id' then
      return id_in(call('XRANGE', stream, '(' .. about[i + 1], '+', 'COUNT', 1)[1])
    end
  end
end

-- head gives the job that is next in a queue, if any, and whether its entry has been read.
local function head(stream)
  local retry = next_retry(stream)
  local id = retry or next_unread(stream)
  if not id then return nil end
  local job = load_job(id)
  if not job or job.status ~= 'queued' or job.stream ~= stream then damaged(job and id) end
  return job, retry
end

local function survey()
  local total, first_due = load_totals(), tonumber(call('ZRANGE', due, 0, 0, 'WITHSCORES')[2])
  local list, names, counted = {total.bytes, first_due and math.min(math.max(first_due, 1), 2 ^ 53) or 0}, call('HGETALL', queues), 0
  for i = 1, #names, 2 do
    local stream, queued = queue_keys(names[i])
    local length, waiting = call('XLEN', stream), call('ZCARD', queued)
    if length == 0 or names[i] ~= redis.sha1hex(names[i + 1]) then damaged() end
    local job = head(stream)
    append(list, names[i + 1], waiting, length - waiting, job and tonumber(job.created) or 0, job and job.payload_size or 0,
      tonumber(call('ZRANGE', queued, 0, 0, 'WITHSCORES')[2]) or 0)
    counted = counted + length
  end
  if counted ~= total.unfinished then damaged() end
  return list
end

local function claim(queue, token, lapses)
  local stream = queue_keys(redis.sha1hex(queue))
  if call('EXISTS', stream) == 0 then return refuse('NOTFOUND') end
  local job, retry = head(stream)
  if not job then return refuse('NOTFOUND') end
  if retry then
    hand_to('running', job)
  else
    call('XREADGROUP', 'GROUP', group, 'running', 'COUNT', 1, 'STREAMS', stream, '>')
  end
  job.status, job.tries = 'running', call('HINCRBY', job.hash, 'tries', 1)
  call('HSET', job.hash, 'status', 'running', 'token', token)
  call('ZREM', job.queued, job.id)
  call('ZADD', due, lapses, job.id)
  return describe(job, 'payload')
end

local function leased(id, token)
  local job = load_job(id)
  return job and job.status == 'running' and job.token == token and job
end

local function renew(id, token, lapses)
  if not leased(id, token) then return refuse('LEASELOST') end
  call('ZADD', due, lapses, id)
  return {}
end

local function settle(id, token, status, code, response, response_crc, not_before, uncounted, is_damaged, now)
  local job = leased(id, token)
  if not job then return refuse('LEASELOST') end
  if code ~= '0' then
    resize(job, #response - job.response_size)
    job.code, job.response_crc = code, response_crc
    call('HSET', job.hash, 'code', code, 'response', response, 'response_crc', response_crc)
  end
  if uncounted == '1' then call('HINCRBY', job.hash, 'tries', -1) end
  if is_damaged == '1' then call('HSET', job.hash, 'damaged', 1) end
  if status == 'queued' then
    requeue(job, tonumber(not_before), tonumber(now))
  else
    finish(job, status, now)
  end
  return {}
end

local function sweep(now, most)
  local expired = 0
  for _ = 1, tonumber(most) do
    local id = call('ZRANGE', due, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not id then break end
    local job = load_job(id) or damaged()
    if final[job.status] and job.ended + job.keep > tonumber(now) then
      call('ZADD', due, job.ended + job.keep, id) -- its score was damaged
    elseif final[job.status] then
      forget(job)
    elseif tonumber(job.deadline) <= tonumber(now) then
      finish(job, 'expired', now)
      expired = expired + 1
    else
      requeue(job, 0, 0)
    end
  end
  return {expired}
end
