-- condemn leaves of a job what lets its owner see that it has failed.
local function condemn(job, now, keep)
  call('UNLINK', job.hash)
  call('HSET', job.hash, 'q', redis.sha1hex(''), 'queue', '', 'owner', job.owner or '', 'key', job.key or '', 'fingerprint', '',
    'status', 'failed', 'damaged', 1, 'created', now, 'deadline', now, 'ended', now, 'keep', keep, 'size', record_size)
  call('ZADD', due, now + keep, job.id)
end

-- dismantle deletes every queue, and returns the set of jobs that were in one.
local function dismantle()
  local ids, names = {}, call('HGETALL', queues)
  for i = 1, #names, 2 do
    -- Either the digest or the name is whole.
    for _, q in ipairs({names[i], redis.sha1hex(names[i + 1])}) do
      local stream, queued = queue_keys(q)
      for _, entry in ipairs(call('XRANGE', stream, '-', '+')) do ids[id_in(entry)] = true end
      call('DEL', stream, queued)
    end
  end
  call('DEL', queues)
  return ids
end

-- restore puts a job back in its queue as it stood.
local function restore(job, now)
  local at, consumer = tonumber(call('ZSCORE', due, job.id)), 'ready'
  if job.status == 'running' then
    at, consumer = at or now, 'running'
  elseif at and at < tonumber(job.deadline) then
    consumer = 'resting'
  else
    at = job.deadline
  end
  enqueue(job)
  call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', 1, 'STREAMS', job.stream, '>')
  call('ZADD', due, at, job.id)
end

-- repair fails the suspect and each unfinished job, if their records are not whole, and lists
-- those. It rebuilds the queues and totals from the rest.
local function repair(suspect, now, keep)
  local ids, whole, failed = dismantle(), {}, {}
  ids[suspect] = true
  for _, id in ipairs(call('ZRANGE', due, 0, -1)) do
    if not final[call('HGET', job_key(id), 'status')] then ids[id] = true end
  end
  for id in pairs(ids) do
    local job = read_job(id)
    if not job then
      call('ZREM', due, id)
    elseif not is_whole(job) then
      condemn(job, now, keep)
      append(failed, id)
    elseif unfinished[job.status] then
      call('DEL', job.stream, job.queued)
      append(whole, job)
    end
  end
  table.sort(whole, function(a, b) return tonumber(a.created) < tonumber(b.created) end)
  for _, job in ipairs(whole) do restore(job, now) end
  call('HSET', totals, 'unfinished', #whole)
  recount()
  return failed
end
