-- Every kind of step. The function that this gives runs one commit. It says whether that wrote
-- anything, and gives its note, if any.
local function step_runner(steps, turns)
  local NONE = {}
  -- The step being worked on, and whether its commit has written anything, for when it fails.
  local at, wrote

  -- `unpack` fails, or worse, at some 8,000 values.
  local function call_in_chunks(command, key, list, first)
    for from = first, #list, 1000 do
      call(command, key, unpack(list, from, math.min(from + 999, #list)))
      wrote = true
    end
  end

  local function expire(key, ttl)
    if ttl < 0 then call('PERSIST', key) else call('PEXPIRE', key, string.format('%d', ttl)) end
  end

  local function holds(key, version, options)
    if version and call('HGET', key, '_version') ~= version then return false end
    if options == NONE then return true end
    if options.absent and call('HLEN', key) ~= 0 then return false end
    if options.count and call('HLEN', key) ~= options.count then return false end
    local same = options.same or NONE
    for i = 1, #same, 2 do
      if call('HGET', key, same[i]) ~= same[i + 1] then return false end
    end
    -- This fails if the key is not a stream.
    if options.append then call('XLEN', key) end
    return true
  end

  local function write(key, step, options)
    if options.append then
      call('XADD', key, '*', step[3], step[4])
      wrote = true
      return
    end
    -- Set before removing: a key that vanishes for a moment loses its expiry, or in a migrating slot
    -- its life.
    call_in_chunks('HSET', key, step, 3)
    if options.replace then
      local kept = {}
      for i = 3, #step, 2 do kept[step[i]] = true end
      for _, field in ipairs(call('HKEYS', key)) do
        if not kept[field] then call('HDEL', key, field) end
      end
    elseif options.remove then
      call_in_chunks('HDEL', key, options.remove, 1)
    end
    if options.ttl then expire(key, options.ttl) end
    if options.delete then call('DEL', key) end
    wrote = wrote or options.ttl or options.delete
  end

  -- A double is exact well beyond this. Larger numbers are left to the client.
  local EXACT = 1e15

  -- `add` is {field, lowest, highest, schema or false, nonce, initial ttl or false, then for each
  -- addition: amount, min, max}. The step's fields are those of the entity to create, if any.
  local function add(key, step, options)
    local sums = options.add
    local field = sums[1]
    local stored = call('HMGET', key, '_version', field, '_schema')
    local text, creating = stored[2], false
    local number, nonce = string.match(stored[1] or '', '^([1-9]%d*)%-([0-9a-f]+)$')
    if not stored[1] and #step > 2 and call('HLEN', key) == 0 then
      creating, number = true, 0
      for i = 3, #step, 2 do
        if step[i] == field then text = step[i + 1] end
      end
    elseif not nonce or #nonce ~= 16 or stored[3] ~= sums[4] then
      return DECLINED
    end
    local before = text and (text == '0' or string.find(text, '^%-?[1-9]%d*$')) and tonumber(text)
    number = tonumber(number)
    if not before or before < sums[2] or before > sums[3] or number >= EXACT
      or before >= EXACT or before <= -EXACT then
      return DECLINED
    end
    local value, accepted = before, 0
    for i = 7, #sums, 3 do
      local sum = value + sums[i]
      if sum >= EXACT or sum <= -EXACT then return DECLINED end
      if sum >= sums[i + 1] and sum <= sums[i + 2] then value, accepted = sum, accepted + 1 end
    end
    if accepted > 0 then
      local ttl = options.ttl
      if creating then
        call_in_chunks('HSET', key, step, 3)
        ttl = sums[6]
      end
      local version = string.format('%d-%s', number + accepted, sums[5])
      call('HSET', key, field, string.format('%d', value), '_version', version)
      wrote = true
      if ttl then expire(key, ttl) end
    end
    return ADDED, before, number, sums[5]
  end

  local keep_turns

  local function commit(first, last)
    local options = steps[first][2] or NONE
    local about_turns = options.claim or options.release
    if about_turns or next(turns) then
      keep_turns = keep_turns or turn_keeper(steps, turns)
      local code, a = keep_turns(first, last)
      if code or about_turns then return code, a end
    end
    if options.add then return add(KEYS[first], steps[first], options) end
    for i = first, last do
      at = i
      if not holds(KEYS[i], steps[i][1], steps[i][2] or NONE) then return CONFLICT, last end
    end
    for i = first, last do
      at = i
      write(KEYS[i], steps[i], steps[i][2] or NONE)
    end
  end

  return function(first, last)
    at, wrote = first, false
    local ran, code, a, b, c = pcall(commit, first, last)
    if ran then return wrote, code, a, b, c end
    local cause = type(code) == 'table' and code.err or tostring(code)
    return wrote, wrote and BROKEN or FAILED, at, 0, cause
  end
end
