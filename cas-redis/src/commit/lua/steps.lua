-- Every kind of step. The function that this gives runs the commit of the steps `first` to `last`,
-- whose items begin at `start`. It says whether that wrote anything, and gives its note, if any.
local function step_runner(items, turns)
  local NONE = {}
  -- The step being worked on, and whether its commit has written anything, for when it fails.
  local current, wrote

  local function call_in_chunks(command, key, list, first, last)
    for from = first, last, CHUNK do
      call(command, key, unpack(list, from, last - from < CHUNK and last or from + CHUNK - 1))
      wrote = true
    end
  end

  local function expire(key, ttl)
    if ttl < 0 then call('PERSIST', key) else call('PEXPIRE', key, string.format('%d', ttl)) end
  end

  local function holds(key, version, options)
    if version and call('HGET', key, '_version') ~= version then return false end
    if not options then return true end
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

  local function write(key, from, to, options)
    if options.append then
      call('XADD', key, '*', items[from], items[to])
      wrote = true
      return
    end
    -- Set before removing: a key that vanishes for a moment loses its expiry, or in a migrating slot
    -- its life.
    call_in_chunks('HSET', key, items, from, to)
    if options.replace then
      local kept = {}
      for i = from, to, 2 do kept[items[i]] = true end
      for _, field in ipairs(call('HKEYS', key)) do
        if not kept[field] then call('HDEL', key, field) end
      end
    elseif options.remove then
      call_in_chunks('HDEL', key, options.remove, 1, #options.remove)
    end
    if options.ttl then expire(key, options.ttl) end
    if options.delete then call('DEL', key) end
    wrote = wrote or options.ttl or options.delete
  end

  -- A double is exact well beyond this. Larger numbers are left to the client.
  local EXACT = 1e15

  -- `add` is how many items come before the step's fields, which are those of the entity to create,
  -- if any. The items are field, lowest, highest, schema or false, nonce, initial ttl or false, then
  -- for each addition: amount, min, max.
  local function add(key, sums, to, options)
    local field, lowest, highest, schema, nonce, initial_ttl = unpack(items, sums, sums + 5)
    local from = sums + options.add
    local stored = call('HMGET', key, '_version', field, '_schema')
    local version, text, creating = stored[1], stored[2], false
    local number = version and string.match(version, '^([1-9]%d*)%-[0-9a-f]+$')
    if not version and from < to and call('HLEN', key) == 0 then
      creating, number = true, 0
      for i = from, to, 2 do
        if items[i] == field then text = items[i + 1] end
      end
    elseif not number or #version ~= #number + 17 or stored[3] ~= schema then
      return DECLINED
    end
    local before = text and (text == '0' or string.find(text, '^%-?[1-9]%d*$')) and text + 0
    number = number + 0
    if not before or before < lowest or before > highest or number >= EXACT
      or before >= EXACT or before <= -EXACT then
      return DECLINED
    end
    local value, accepted = before, 0
    for i = sums + 6, from - 1, 3 do
      local sum = value + items[i]
      if sum >= EXACT or sum <= -EXACT then return DECLINED end
      if sum >= items[i + 1] and sum <= items[i + 2] then value, accepted = sum, accepted + 1 end
    end
    if accepted > 0 then
      local ttl = options.ttl
      if creating then
        call_in_chunks('HSET', key, items, from, to)
        ttl = initial_ttl
      end
      version = string.format('%d-%s', number + accepted, nonce)
      call('HSET', key, field, string.format('%d', value), '_version', version)
      wrote = true
      if ttl then expire(key, ttl) end
    end
    return ADDED, before, number, nonce
  end

  local keep_turns

  local function commit(first, last, start)
    local options = items[start + 2] or NONE
    local about_turns = options.claim or options.release
    if about_turns or next(turns) then
      if not keep_turns then
        -- @include turns.lua
        keep_turns = turn_keeper(items, turns)
      end
      local code, a = keep_turns(first, last, start)
      if code or about_turns then return code, a end
    end
    if options.add then return add(KEYS[first], start + 3, items[start], options) end
    local at = start
    for step = first, last do
      current = step
      if not holds(KEYS[step], items[at + 1], items[at + 2]) then return CONFLICT, last end
      at = items[at] + 1
    end
    at = start
    for step = first, last do
      current = step
      write(KEYS[step], at + 3, items[at], items[at + 2] or NONE)
      at = items[at] + 1
    end
  end

  return function(first, last, start)
    current, wrote = first, false
    local ran, code, a, b, c = pcall(commit, first, last, start)
    if ran then return wrote, code, a, b, c end
    local cause = type(code) == 'table' and code.err or tostring(code)
    return wrote, wrote and BROKEN or FAILED, current, 0, cause
  end
end
