-- Writes to keys other than records, as `Operation` describes them. It follows checks.lua.
--
-- Write    items of one list, which all the commits of a call share: the place of its last item, a
--          command, the place of its key, and its arguments. Three stand for a ZADD whose score is a time,
--          and have the member and then:
local AFTER = 1 -- milliseconds from now, and perhaps the place of a bell and how long to keep that
local AT_EXPIRY = 2 -- the place of the key whose expiry is the time
local AT_TIME = 3 -- the time in digits, the place of a bell and how long to keep that

-- Gives a function that tries writes out, and one that makes them. Both take the place in `list` of the
-- first write, go on until an item is false, and keep `progress` up to date.
local function writer(list, progress)
  -- By the place of each key, the commands that have been tried on it.
  local tried = {}
  -- Most writes have the same delay, and formatting a time takes as long as adding a member.
  local last_delay, time_text

  -- The clock is rounded down, and nothing may be early.
  local function time_after(delay)
    if delay ~= last_delay then last_delay, time_text = delay, string.format('%d', time_of_call() + delay + 1) end
    return time_text
  end

  -- A script cannot roll back. So this changes nothing, but fails if the write would, because its key
  -- has another type or the user may not run it. HSET, HDEL and DEL were tried when the receipt was
  -- opened.
  local function try_command(command, key, argument)
    if command == AFTER or command == AT_EXPIRY then time_of_call() end
    -- A full server allows a ZADD after a ZREM.
    if command == 'ZREM' or command == AT_EXPIRY then call('ZREM', key, '') end
    if command == AT_TIME then call('ZRANGE', key, 1, 0) end
    if command == 'ZADD' or type(command) == 'number' then
      call('ZADD', key, 'XX', '0', '')
    elseif command == 'XADD' then
      call('XLEN', key)
    elseif command == 'XACK' then
      call('XACK', key, argument, '0-0')
    elseif command == 'XDEL' then
      call('XDEL', key, '0-0')
    elseif command == 'HSET' or command == 'HDEL' then
      call('HMGET', key, '')
    end
  end

  -- This also rings bells, which harms nothing.
  local function try_out(at)
    while list[at] do
      local last, command, place = list[at], list[at + 1], list[at + 2]
      local known = tried[place] or {}
      progress.place = place
      if not known[command] then
        try_command(command, KEYS[place], list[at + 3])
        tried[place], known[command] = known, true
      end
      local time = command == AT_TIME and list[at + 4] or command == AFTER and last > at + 4 and time_after(list[at + 4])
      if time and call('ZCOUNT', KEYS[place], '-inf', time) == 0 then
        call('XADD', KEYS[list[at + 5]], 'MAXLEN', 1, '*', 'ring', '')
        call('PEXPIRE', KEYS[list[at + 5]], list[last])
      end
      at = last + 1
    end
  end

  local function add_at_expiry(key, member, expiring)
    local left = call('PTTL', expiring)
    if left == -1 then return call('ZREM', key, member) end
    -- A key with a very short life can be gone already.
    call('ZADD', key, string.format('%d', time_of_call() + math.max(left, 0)), member)
  end

  -- As `Score::raise` does.
  local function add_last(key, member, time)
    local last = call('ZRANGE', key, time, time, 'BYSCORE', 'REV', 'LIMIT', 0, 1)[1]
    local rank = last and tonumber(string.sub(last, 1, 8), 16)
    if rank and rank < 0xffffffff then member = string.format('%08x', rank + 1) .. string.sub(member, 9) end
    call('ZADD', key, time, member)
  end

  local function make(at)
    while list[at] do
      local last, command, place = list[at], list[at + 1], list[at + 2]
      progress.place = place
      if command == AFTER then
        call('ZADD', KEYS[place], time_after(list[at + 4]), list[at + 3])
      elseif command == AT_TIME then
        add_last(KEYS[place], list[at + 3], list[at + 4])
      elseif command == AT_EXPIRY then
        add_at_expiry(KEYS[place], list[at + 3], KEYS[list[last]])
      else
        call(command, KEYS[place], unpack(list, at + 3, last))
      end
      progress.wrote, at = true, last + 1
    end
  end

  return try_out, make
end

-- The members that the writes from `at` on add to sorted sets or remove from them, by their keys.
local function members_written(list, at)
  local written = {}
  while at and list[at] do
    local command, key = list[at + 1], KEYS[list[at + 2]]
    local member = command == 'ZADD' and list[at + 4] or (command == 'ZREM' or type(command) == 'number') and list[at + 3]
    if member then
      written[key] = written[key] or {}
      written[key][member] = true
    end
    at = list[at] + 1
  end
  return written
end

