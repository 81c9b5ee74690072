--   job:ID      hash: the record, payload and response
--   job-keys    hash: idempotency key to ID
--   job-totals  hash: unfinished, bytes, and bytes_again to check that by
--   due         sorted set: each kept job, by when sweep must next look at it
--   held        sorted set: the jobs whose submission awaits its confirmation, by creation
--   queues      hash: Q, the digest of a queue's name, to the name
--   stream:Q    stream: an entry for each unfinished job
--   queued:Q    sorted set: the jobs that are not running, by creation
--
-- A stream has one consumer group. Once an entry has been read it stays pending
-- until its job ends, and so keeps its place. Its consumer says where it stands:
-- 'running', 'resting' before another try, or 'ready' for one. Leases are timed
-- in due, as the caller's clock decides them and not the server's.
--
-- A record's sum covers what never changes, and its end_sum what is fixed when
-- the job ends. Older records have neither.

local group = 'workers'
local job_keys, totals, due, queues = prefix .. 'job-keys', prefix .. 'job-totals', prefix .. 'due', prefix .. 'queues'
local held = prefix .. 'held'

local fields = {'q', 'entry', 'queue', 'owner', 'key', 'fingerprint', 'created', 'deadline', 'keep', 'size', 'status', 'token',
  'tries', 'code', 'ended', 'held', 'damaged', 'payload_crc', 'response_crc', 'sum', 'end_sum'}
local unfinished = {queued = true, running = true}
local final = {completed = true, failed = true, expired = true, cancelled = true}

local function job_key(id) return prefix .. 'job:' .. id end

local function queue_keys(q) return prefix .. 'stream:' .. q, prefix .. 'queued:' .. q end

-- damaged ends the script, and has its caller run repair. id names the job that was being read, if any.
local function damaged(id) error({err = 'DAMAGED ' .. (id or '-') .. ' found'}) end

local function is_integer(text) return text == '0' or text and string.match(text, '^%-?[1-9]%d*$') end

local function sum_of(job)
  return digest(job.id, job.queue, job.owner, job.key, job.fingerprint, job.created, job.deadline, job.keep, job.payload_crc or '')
end

local function end_sum_of(job) return digest(job.status, job.ended, job.code or '', job.response_crc or '') end

-- read_job gives each field as text, or as false if it is absent.
local function read_job(id)
  local job = {id = id, hash = job_key(id)}
  for i, value in ipairs(call('HMGET', job.hash, unpack(fields))) do job[fields[i]] = value end
  if not job.q and not job.status then return nil end
  job.payload_size, job.response_size = call('HSTRLEN', job.hash, 'payload'), call('HSTRLEN', job.hash, 'response')
  job.stream, job.queued = queue_keys(job.q or '')
  return job
end

local function is_whole(job)
  return job.queue and job.owner and job.key and job.fingerprint
    and is_integer(job.created) and is_integer(job.deadline) and is_integer(job.keep)
    and is_integer(job.tries or '0') and is_integer(job.code or '0')
    and (unfinished[job.status] or final[job.status] and is_integer(job.ended))
    and job.q == redis.sha1hex(job.queue)
    and job.size == integer(record_size + #job.queue + job.payload_size + job.response_size)
    and (not job.sum or job.sum == sum_of(job))
    and (not job.end_sum or job.end_sum == end_sum_of(job))
end

local function id_in(entry) return entry and entry[2][2] end

local function is_indexed(job)
  return id_in(redis.pcall('XRANGE', job.stream, job.entry or '', job.entry or '')[1]) == job.id
    and (job.status == 'running' or call('ZSCORE', job.queued, job.id))
end

-- load_job gives nil for an unknown id, and otherwise a job that can be trusted.
local function load_job(id)
  local job = read_job(id)
  if job and not (is_whole(job) and (final[job.status] or is_indexed(job))) then damaged(id) end
  return job
end

local function load_totals()
  local v = call('HMGET', totals, 'unfinished', 'bytes', 'bytes_again')
  for i = 1, #v do
    if not is_integer(v[i] or '0') then damaged() end
  end
  return {unfinished = tonumber(v[1]) or 0, bytes = tonumber(v[2]) or 0, bytes_again = tonumber(v[3]) or 0}
end

local function count_bytes(change)
  call('HINCRBY', totals, 'bytes', integer(change))
  call('HINCRBY', totals, 'bytes_again', integer(change))
end

-- recount takes time for each kept job.
local function recount()
  local bytes = 0
  for _, id in ipairs(call('ZRANGE', due, 0, -1)) do bytes = bytes + (tonumber(call('HGET', job_key(id), 'size')) or 0) end
  call('HSET', totals, 'bytes', integer(bytes), 'bytes_again', integer(bytes))
  return bytes
end

-- enqueue puts a job last in its queue.
local function enqueue(job)
  if call('EXISTS', job.stream) == 0 then
    call('XGROUP', 'CREATE', job.stream, group, '0', 'MKSTREAM')
    call('HSET', queues, job.q, job.queue)
  end
  call('HSET', job.hash, 'entry', call('XADD', job.stream, '*', 'id', job.id))
  if job.status ~= 'running' then call('ZADD', job.queued, job.created, job.id) end
end

local function resize(job, change)
  call('HINCRBY', job.hash, 'size', integer(change))
  count_bytes(change)
end

local function forget(job)
  count_bytes(-job.size)
  if call('HGET', job_keys, job.key) == job.id then call('HDEL', job_keys, job.key) end
  call('ZREM', due, job.id)
  call('ZREM', held, job.id)
  call('UNLINK', job.hash)
end

-- describe lists a job for readJob, and then the field named by body, if any, with its checksum.
local function describe(job, body)
  if not job then return refuse('NOTFOUND') end
  local list = {job.id, job.queue, job.owner, job.key, job.fingerprint, job.held and 'queued' or job.status,
    tonumber(job.created), tonumber(job.deadline), tonumber(job.keep), tonumber(job.tries) or 0, tonumber(job.code) or 0,
    job.response_size, job.held and 0 or tonumber(job.ended) or 0, job.damaged and 1 or 0, job.held and 1 or 0}
  if body then
    -- An instance that knows no checksums may have replaced the response, and then has not ended the job with a sum.
    local checked = body == 'payload' or job.end_sum
    append(list, call('HGET', job.hash, body) or '', checked and tonumber(job[body .. '_crc']) or 0)
  end
  return list
end
