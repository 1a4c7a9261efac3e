-- Runs a batch of operations. ARGV[5] has a line for each, "name first rest", since a client pays
-- for every ARGV, and the values to fill follow it. Each operation takes its KEYS in turn. Those of
-- an entry share a hash tag: its value, its lease and its group's index. An entry outside any group
-- gives its value's key as the index.
local channel, plan = ARGV[1], ARGV[5]
local lease_ms, open_ms, lapsed_ms = ARGV[2], ARGV[3], ARGV[4]
local last_key, last_value = 0, 5
local call = redis.call

local function key()
  last_key = last_key + 1
  return KEYS[last_key]
end

local function now()
  local time = call('TIME')
  return time[1] + time[2] / 1e6
end

local function outlive(name, ms)
  if call('PTTL', name) < tonumber(ms) then call('PEXPIRE', name, ms) end
end

-- The index lists a group's keys, so that they can be dropped as one.
local function list(index, value, name, ms)
  if index == value then return end
  local now_ms = math.floor(now() * 1000)
  call('ZREMRANGEBYSCORE', index, 0, now_ms - 1000)
  call('ZADD', index, now_ms + ms, name)
  outlive(index, ms)
end

-- A key whose index was evicted could have missed a drop.
local function is_listed(index, value, name)
  return index == value or call('ZSCORE', index, name)
end

local function wake(lease)
  local state = call('HGET', lease, 'state')
  -- A user with no channels may not publish. Its waiters poll.
  if state and state ~= 'held' then
    redis.pcall('PUBLISH', channel, string.match(lease, '{(.*)}'))
  end
  return state
end

local function finish(lease)
  wake(lease)
  call('DEL', lease)
end

-- A lease's key outlasts it by lapsed_ms, which tells a lapsed lease from one that was dropped.
local function extend(value, lease, index, ms)
  call('PEXPIRE', lease, ms + lapsed_ms)
  list(index, value, lease, ms + lapsed_ms)
end

local function is_own(value, lease, index, token)
  return call('HGET', lease, 'token') == token and is_listed(index, value, lease)
end

local function found(value, index, reject)
  local life = call('PTTL', value)
  if life <= 0 or not is_listed(index, value, value) then return false end
  local tag = redis.pcall('GETRANGE', value, 1, 32)
  return type(tag) == 'string' and tag ~= reject and life .. ' ' .. tag
end

local function two_numbers(text)
  local first, second = string.match(text or '', '(%S+) (%S+)')
  return tonumber(first or ''), tonumber(second or '')
end

local function as_text(...)
  return string.format(string.rep('%.17g ', select('#', ...)), ...)
end

local function run(name, first, rest)
  if name == 'read' then
    local value = key()
    return found(value, first == 'member' and key() or value, '') or 0

  elseif name == 'claim' then
    local value, lease, index, token, reject = key(), key(), key(), first, rest
    local hit = reject ~= '*' and found(value, index, reject)
    if hit then return hit end
    local holder, state, note = unpack(call('HMGET', lease, 'token', 'state', 'note'))
    if reject == '*' or not holder or call('PTTL', lease) <= tonumber(lapsed_ms) then
      holder = token
      call('HSET', lease, 'token', token, 'state', state and 'waited' or 'held', 'note', '')
    elseif holder ~= token and state ~= 'open' then
      if state ~= 'waited' then call('HSET', lease, 'state', 'waited') end
      return {holder, note}
    end
    extend(value, lease, index, lease_ms)
    return {holder}

  elseif name == 'renew' then
    local value, lease, index = key(), key(), key()
    if not is_own(value, lease, index, first) then return 0 end
    call('HSET', lease, 'note', rest)
    extend(value, lease, index, lease_ms)
    return 1

  elseif name == 'fill' then
    local value, lease, index = key(), key(), key()
    last_value = last_value + 1
    if not is_own(value, lease, index, first) then return 0 end
    call('SET', value, ARGV[last_value], 'PX', rest)
    list(index, value, value, rest)
    finish(lease)
    if index ~= value then call('ZREM', index, lease) end
    return 1

  elseif name == 'release' then
    local value, lease, index = key(), key(), key()
    if call('HGET', lease, 'token') ~= first then return 0 end
    if wake(lease) ~= 'held' and rest == 'open' then
      call('HSET', lease, 'state', 'open')
      extend(value, lease, index, open_ms)
    else
      call('DEL', lease)
      if index ~= value then call('ZREM', index, lease) end
    end

  elseif name == 'drop' then
    local value, lease, index = key(), key(), key()
    finish(lease)
    call('DEL', value)
    call('ZREM', index, value, lease)
    if first == 'group' then
      for _, listed in ipairs(call('ZRANGE', index, 0, -1)) do
        if string.find(listed, '}:l:', 1, true) then finish(listed) else call('DEL', listed) end
      end
      call('DEL', index)
    end

  elseif name == 'mark' then
    local mark = key()
    local moment, made_at = two_numbers(call('GET', mark))
    call('SET', mark, as_text(math.max(moment or 0, tonumber(first)), made_at or now()), 'KEEPTTL')
    outlive(mark, rest)

  elseif name == 'read-mark' then
    local moment, made_at = two_numbers(call('GET', key()))
    if moment then return as_text(moment, now() - made_at) end

  elseif name == 'turn' then
    local turn, interval, pause, time = key(), tonumber(first), tonumber(rest), now()
    local next_at, until_at = two_numbers(call('GET', turn))
    next_at, until_at = math.max(next_at or 0, time), math.max(until_at or 0, time + pause)
    local wait, books = next_at - time, until_at == time and interval > 0
    if books then next_at = next_at + interval end
    if books or pause > 0 then
      local ms = math.ceil((math.max(next_at, until_at) - time) * 1000) + 1
      call('SET', turn, as_text(next_at, until_at), 'PX', ms)
    end
    return as_text(books and wait or 0, until_at - time, time)

  elseif name == 'log' then
    local log, kept, ms = key(), string.match(first, '(%d+),(%d+)')
    call('XADD', log, 'MAXLEN', '~', kept, '*', 'c', rest)
    call('PEXPIRE', log, ms)

  elseif name == 'changes' then
    -- The cursor is always a line's id, so that a log which has lost that line shows it.
    local log, kept, ms = key(), string.match(first, '(%d+),(%d+)')
    local since = rest == '' and {} or call('XRANGE', log, rest, '+')
    local reply = {rest, 'complete'}
    if since[1] and since[1][1] == rest then
      for position = 2, #since do reply[position + 1] = since[position][2][2] end
      reply[1] = since[#since][1]
    else
      local newest = call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
      -- A full server has no room for a first line, and must still be readable.
      local id = newest and newest[1] or redis.pcall('XADD', log, '*', 'c', '')
      reply[1] = type(id) == 'string' and id or '0-0'
      if rest ~= '' and rest ~= reply[1] then
        reply[2] = #since >= tonumber(kept) and 'overrun' or 'gone'
      end
    end
    call('PEXPIRE', log, ms)
    return reply

  elseif name == 'peek-v' then
    local value = key()
    local size = redis.pcall('STRLEN', value)
    if type(size) ~= 'number' then return 0 end
    local head = first == '0' and '' or call('GETRANGE', value, 0, first - 1)
    local life = call('PTTL', value)
    if life ~= -2 then return {head, size, life} end

  elseif name == 'peek-l' then
    local lease = key()
    local token = call('HGET', lease, 'token')
    if token then return {token, 0, call('PTTL', lease) - lapsed_ms} end

  elseif name == 'remove' then
    local place = key()
    if first == 'member' then call('ZREM', key(), place) end
    return call('UNLINK', place)
  end
  return 0
end

local results = {}
for name, first, rest in string.gmatch(plan, '(%S+) (%S+) ([^\n]*)') do
  results[#results + 1] = run(name, first, rest)
end
return results
