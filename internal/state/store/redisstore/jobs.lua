--   job:ID      hash: the record, payload and response
--   job-keys    hash: idempotency key to ID
--   job-totals  hash: unfinished, bytes
--   due         sorted set: each kept job, by when sweep must next look at it
--   queues      hash: Q, the digest of a queue's name, to the name
--   stream:Q    stream: an entry for each unfinished job
--   queued:Q    sorted set: the jobs that are not running, by creation
--
-- A stream has one consumer group. Once an entry has been read it stays pending
-- until its job ends, and so keeps its place. Its consumer says where it stands:
-- 'running', 'resting' before another try, or 'ready' for one. Leases are timed
-- in due, as the caller's clock decides them and not the server's.

local group = 'workers'
local job_keys, totals, due, queues = prefix .. 'job-keys', prefix .. 'job-totals', prefix .. 'due', prefix .. 'queues'

local function job_key(id) return prefix .. 'job:' .. id end

local function queue_keys(q) return prefix .. 'stream:' .. q, prefix .. 'queued:' .. q end

local function load_job(id)
  local v = call('HMGET', job_key(id), 'q', 'entry', 'status', 'token', 'created', 'deadline', 'keep', 'key')
  if not v[1] then return nil end
  local job = {id = id, hash = job_key(id), q = v[1], entry = v[2], status = v[3], token = v[4],
    created = v[5], deadline = tonumber(v[6]), keep = tonumber(v[7]), key = v[8]}
  job.stream, job.queued = queue_keys(job.q)
  return job
end

-- describe lists a job for readJob, and then the field named by body, if any.
local function describe(id, body)
  local v = call('HMGET', job_key(id), 'queue', 'owner', 'key', 'fingerprint', 'status',
    'created', 'deadline', 'keep', 'tries', 'code', 'ended')
  if not v[1] then return refuse('NOTFOUND') end
  for i = 6, #v do v[i] = tonumber(v[i]) or 0 end
  return append(v, id, body and call('HGET', job_key(id), body) or '')
end

local function resize(job, change)
  call('HINCRBY', job.hash, 'size', integer(change))
  call('HINCRBY', totals, 'bytes', integer(change))
end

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
  resize(job, -call('HSTRLEN', job.hash, 'payload'))
  call('HDEL', job.hash, 'payload', 'token')
  call('HSET', job.hash, 'status', status, 'ended', now)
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

local function forget(job)
  resize(job, -call('HGET', job.hash, 'size'))
  call('HDEL', job_keys, job.key)
  call('ZREM', due, job.id)
  call('UNLINK', job.hash)
end

local function submit(id, queue, owner, key, fingerprint, created, deadline, keep, payload, size, max_count, max_bytes)
  if call('EXISTS', job_key(id)) == 1 then return describe(id) end
  local first = key ~= '' and call('HGET', job_keys, key)
  if first then return describe(first) end

  local function exceeds(total, more, limit)
    return tonumber(limit) > 0 and (call('HGET', totals, total) or 0) + more > tonumber(limit)
  end
  if exceeds('unfinished', 1, max_count) or exceeds('bytes', size, max_bytes) then return refuse('FULL') end

  record_format()
  local q = redis.sha1hex(queue)
  local stream, queued = queue_keys(q)
  if call('EXISTS', stream) == 0 then
    call('XGROUP', 'CREATE', stream, group, '0', 'MKSTREAM')
    call('HSET', queues, q, queue)
  end
  call('HSET', job_key(id), 'q', q, 'entry', call('XADD', stream, '*', 'id', id), 'status', 'queued',
    'queue', queue, 'owner', owner, 'key', key, 'fingerprint', fingerprint,
    'created', created, 'deadline', deadline, 'keep', keep, 'size', size, 'payload', payload)
  if key ~= '' then call('HSET', job_keys, key, id) end
  call('HINCRBY', totals, 'unfinished', 1)
  call('HINCRBY', totals, 'bytes', size)
  call('ZADD', queued, created, id)
  call('ZADD', due, deadline, id)
  return describe(id)
end

local function find(key)
  local id = call('HGET', job_keys, key)
  return id and describe(id) or refuse('NOTFOUND')
end

local function cancel(id, now)
  local job = load_job(id)
  if not job then return refuse('NOTFOUND') end
  if job.status ~= 'queued' and job.status ~= 'running' then return {0} end
  finish(job, 'cancelled', now)
  return {1}
end

local function id_in(entry) return entry and entry[2][2] end

-- next_retry gives the first job that is ready for another try. It is older than any unread one.
local function next_retry(stream)
  local pending = call('XPENDING', stream, group, '-', '+', 1, 'ready')[1]
  return pending and id_in(call('XRANGE', stream, pending[1], pending[1])[1])
end

local function next_unread(stream)
  local about = call('XINFO', 'GROUPS', stream)[1]
  for i = 1, #about, 2 do
    if about[i] == 'last-delivered-id' then
      return id_in(call('XRANGE', stream, '(' .. about[i + 1], '+', 'COUNT', 1)[1])
    end
  end
end

local function survey()
  local list = {tonumber(call('HGET', totals, 'bytes')) or 0, tonumber(call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]) or 0}
  local names = call('HGETALL', queues)
  for i = 1, #names, 2 do
    local stream, queued = queue_keys(names[i])
    local waiting, first = call('ZCARD', queued), next_retry(stream) or next_unread(stream)
    append(list, names[i + 1], waiting, call('XLEN', stream) - waiting,
      first and tonumber(call('ZSCORE', queued, first)) or 0,
      tonumber(call('ZRANGE', queued, 0, 0, 'WITHSCORES')[2]) or 0)
  end
  return list
end

local function claim(queue, token, lapses)
  local stream, queued = queue_keys(redis.sha1hex(queue))
  if call('EXISTS', stream) == 0 then return refuse('NOTFOUND') end
  local id = next_retry(stream)
  if id then
    hand_to('running', load_job(id))
  else
    local read = call('XREADGROUP', 'GROUP', group, 'running', 'COUNT', 1, 'STREAMS', stream, '>')
    if not read then return refuse('NOTFOUND') end
    id = id_in(read[1][2][1])
  end
  call('HSET', job_key(id), 'status', 'running', 'token', token)
  call('HINCRBY', job_key(id), 'tries', 1)
  call('ZREM', queued, id)
  call('ZADD', due, lapses, id)
  return describe(id, 'payload')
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

local function settle(id, token, status, code, response, not_before, uncounted, now)
  local job = leased(id, token)
  if not job then return refuse('LEASELOST') end
  if code ~= '0' then
    resize(job, #response - call('HSTRLEN', job.hash, 'response'))
    call('HSET', job.hash, 'code', code, 'response', response)
  end
  if uncounted == '1' then call('HINCRBY', job.hash, 'tries', -1) end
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
    local job = load_job(id)
    if job.status ~= 'queued' and job.status ~= 'running' then
      forget(job)
    elseif job.deadline <= tonumber(now) then
      finish(job, 'expired', now)
      expired = expired + 1
    else
      requeue(job, 0, 0)
    end
  end
  return {expired}
end
