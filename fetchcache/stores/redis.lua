-- Runs a batch of lease operations. Each has three KEYS that share a hash tag: its value, its
-- lease and its group's index. An entry outside any group gives its value's key as the index.
-- ARGV[4] has a line for each, "name token argument", since a client pays for every ARGV.
-- The values to fill follow it.
local channel, lease_ms, open_ms, plan = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local last_read = 4
local call = redis.call

-- The index lists a group's keys, so that they can be dropped as one.
local function list(index, value, key, ms)
  if index == value then return end
  local time = call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  call('ZREMRANGEBYSCORE', index, 0, now - 1000)
  call('ZADD', index, now + ms, key)
  if call('PTTL', index) < tonumber(ms) then call('PEXPIRE', index, ms) end
end

local function wake(lease)
  local state = call('HGET', lease, 'state')
  if state and state ~= 'held' then call('PUBLISH', channel, string.match(lease, '{(.*)}')) end
  return state
end

local function finish(lease)
  wake(lease)
  call('DEL', lease)
end

local function extend(value, lease, index)
  call('PEXPIRE', lease, lease_ms)
  list(index, value, lease, lease_ms)
end

local function found(value, index, reject)
  local life = call('PTTL', value)
  -- A value whose index was evicted could have missed a drop.
  if life <= 0 or (index ~= value and not call('ZSCORE', index, value)) then return false end
  local tag = redis.pcall('GETRANGE', value, 1, 32)
  return type(tag) == 'string' and tag ~= reject and {life, tag}
end

local operations = {}

function operations.read(value, lease, index)
  return found(value, index, '') or 0
end

function operations.claim(value, lease, index, token, reject)
  local hit = reject ~= '*' and found(value, index, reject)
  if hit then return hit end
  local holder, state, note = unpack(call('HMGET', lease, 'token', 'state', 'note'))
  if reject == '*' or not holder then
    holder = token
    call('HSET', lease, 'token', token, 'state', state and 'waited' or 'held', 'note', '')
  elseif holder ~= token and state ~= 'open' then
    if state ~= 'waited' then call('HSET', lease, 'state', 'waited') end
    return {-1, holder, note}
  end
  extend(value, lease, index)
  return {0, holder}
end

function operations.renew(value, lease, index, token, note)
  if call('HGET', lease, 'token') ~= token then return 0 end
  call('HSET', lease, 'note', note)
  extend(value, lease, index)
  return 1
end

function operations.fill(value, lease, index, token, life)
  last_read = last_read + 1
  if call('HGET', lease, 'token') ~= token then return 0 end
  call('SET', value, ARGV[last_read], 'PX', life)
  list(index, value, value, life)
  finish(lease)
  return 1
end

function operations.release(value, lease, index, token, open)
  if call('HGET', lease, 'token') ~= token then return 0 end
  if wake(lease) ~= 'held' and open == '1' then
    call('HSET', lease, 'state', 'open')
    call('PEXPIRE', lease, open_ms)
  else
    call('DEL', lease)
  end
  return 0
end

function operations.drop(value, lease, index, _, whole_group)
  finish(lease)
  call('DEL', value)
  if whole_group == '1' then
    for _, key in ipairs(call('ZRANGE', index, 0, -1)) do
      if string.find(key, '}:l:', 1, true) then finish(key) else call('DEL', key) end
    end
    call('DEL', index)
  end
  return 0
end

local results = {}
for name, token, argument in string.gmatch(plan, '(%S+) (%S+) ([^\n]*)') do
  local k = 3 * #results
  results[#results + 1] = operations[name](KEYS[k + 1], KEYS[k + 2], KEYS[k + 3], token, argument)
end
return results
