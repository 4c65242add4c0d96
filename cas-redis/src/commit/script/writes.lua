-- Writes to keys other than records, as `Operation` describes them. It follows checks.lua.
--
-- Write    a list: a command, the place of its key, and its arguments. Two stand for a ZADD whose score
--          is a time, and have the member and then:
local AFTER = 1 -- milliseconds from now, and perhaps the place of a bell and how long to keep that
local AT_EXPIRY = 2 -- the place of the key whose expiry is the time

-- Gives a function that tries a write out, and one that makes it.
local function writer()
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
  -- opened. This also rings a bell, which harms nothing.
  local function try_out(write)
    local command, place = write[1], write[2]
    local key, known = KEYS[place], tried[place] or {}
    if not known[command] then
      if command == AFTER or command == AT_EXPIRY then time_of_call() end
      -- A full server allows a ZADD after a ZREM.
      if command == 'ZREM' or command == AT_EXPIRY then call('ZREM', key, '') end
      if command == 'ZADD' or command == AFTER or command == AT_EXPIRY then
        call('ZADD', key, 'XX', '0', '')
      elseif command == 'XADD' then
        call('XLEN', key)
      elseif command == 'XACK' then
        call('XACK', key, write[3], '0-0')
      elseif command == 'XDEL' then
        call('XDEL', key, '0-0')
      elseif command == 'HSET' or command == 'HDEL' then
        call('HMGET', key, '')
      end
      tried[place], known[command] = known, true
    end
    local bell = command == AFTER and write[5]
    if bell and call('ZCOUNT', key, '-inf', time_after(write[4])) == 0 then
      call('XADD', KEYS[bell], 'MAXLEN', 1, '*', 'ring', '')
      call('PEXPIRE', KEYS[bell], write[6])
    end
  end

  local function make(write)
    local command, key = write[1], KEYS[write[2]]
    if command == AFTER then return call('ZADD', key, time_after(write[4]), write[3]) end
    if command ~= AT_EXPIRY then return call(command, key, unpack(write, 3)) end
    local left = call('PTTL', KEYS[write[4]])
    if left == -1 then return call('ZREM', key, write[3]) end
    -- A key with a very short life can be gone already.
    call('ZADD', key, string.format('%d', time_of_call() + math.max(left, 0)), write[3])
  end

  return try_out, make
end

