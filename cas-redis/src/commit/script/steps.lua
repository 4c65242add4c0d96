-- What a commit's steps are made of, and how any of them is run. commit.lua follows this.
--
-- Requests  three lists. The first has the items of every step, since a table for each would cost the
--           server a fifth more. A step that begins at `at` has:
local LAST = 0 -- the place of its last item
local LAYOUT = 1 -- the place of its layout in the second list, one of those below, or false for no check
local OPTIONS = 2 -- its options, or false
local VALUES = 2 -- after this, the values that its layout expects, and then field, value, ... to
                 -- set, or else one string to set or the place of a key that has it
--
-- Layout    places     for each field of the expected record, where its value is among the values
--           size       how many there are
--           scope      MessagePack: the fields that must be as expected, or false for all
--
-- Options   more       how many of the following steps belong to the same commit
--           remove     fields to remove
--           replace    remove every field that the step does not set
--           ttl        milliseconds, -1 for no expiry, or else a time since 1970, negated
--           delete     remove the key
--           turn       the turn that the step is under
--           ends_turn  release that turn
--
-- The options of a commit's first step also have what the commit does besides its steps. The first
-- three are places in the third list. Each check or write there follows the place of its last item,
-- and the last is followed by false.
--           checks     see checks.lua
--           appends    the writes that append, see writes.lua
--           writes     the other writes
--           tokens     the places of the keys to touch, which stops rivals that commit by WATCH
--           grows      a full server must refuse the writes, though no step sets a field

-- For a step whose one value is the version that must be stored. No other field is compared.
local VERSION_ALONE = 0
-- For a step whose one value is the string that must be stored: false for none, true for a key of another
-- type, or 0 if the client has compared it. A SWAP is a whole commit that only replaces one string.
local STRING = -1
local SWAP = -2

-- After these two come the places of the commit's first and last keys, whose records are in the reply.
local CONFLICT = 3
local DRIFTED = 4 -- committed, though a field outside a scope was not as expected
local HELD = 5 -- then the places of its first key and of the key that is held
local CHECKS_FAILED = 6 -- then a list: the number of a check from 0, what it reports, ...

-- The server's error if it is full, false if it is not, or nil until that matters.
local full

-- The records that have been read, by the place of their key.
local found = {}

-- A field in which `stored` is not the expected record, or true if it only lacks some.
local function difference(stored, layout, items, values)
  local places = layout.places
  for i = 1, #stored, 2 do
    local place = places[stored[i]]
    if not place or stored[i + 1] ~= items[values + place] then return stored[i] end
  end
  return #stored ~= 2 * layout.size
end

-- The function that this gives runs the commit of the keys `first` to `last`, whose items begin at
-- `start`, and whose shared checks had `failures`. It gives the commit's note, if it has one, and
-- whether it wrote.
local function commit_runner(items, layouts, extras, turns)
  local NONE = {}
  -- For when a commit fails: the place of the key being worked on, and whether it has written anything.
  local progress = { place = 0, wrote = false }
  local try_out, make

  -- Most steps with a time to live have the same one, and formatting it takes as long as setting it.
  local last_ttl, ttl_text

  local function first_to_set(at)
    local place = items[at + LAYOUT]
    return at + VALUES + 1 + (not place and 0 or place <= VERSION_ALONE and 1 or layouts[place].size)
  end

  local function is_held(place, at, options)
    local holder = turns.holder(KEYS[place])
    if not holder or holder == options.turn then return false end
    return first_to_set(at) <= items[at + LAST] or options.ttl or options.delete
  end

  -- A key that is no hash reads as `Record::other_type`. Any other failure is raised.
  local function read(place)
    local stored = try('HGETALL', KEYS[place])
    if stored.err then
      stored = stored.err:find('WRONGTYPE', 1, true) and { '_version', 'WRONGTYPE' } or call('HGETALL', KEYS[place])
    end
    found[place] = stored
    return stored
  end

  local function compare_string(place, expected)
    if expected == 0 then
      -- This fails now, and not halfway through the commit, if the user may not move a staged string.
      if quoted_stamp ~= NO_RECEIPT then call('RENAME', receipt, receipt) end
      return
    end
    local stored = try('GET', KEYS[place])
    if type(stored) == 'table' then stored = stored.err:find('WRONGTYPE', 1, true) and true or call('GET', KEYS[place]) end
    found[place] = stored == true and { '_version', 'WRONGTYPE' } or stored or NONE
    return stored ~= expected and CONFLICT or nil
  end

  -- Gives CONFLICT, DRIFTED, or nothing if the record is just as expected.
  local function compare(place, at)
    local layout, values = layouts[items[at + LAYOUT]], at + VALUES
    if not layout then
      if not items[at + LAYOUT] then return end
      if items[at + LAYOUT] ~= VERSION_ALONE then return compare_string(place, items[values + 1]) end
      local version = try('HMGET', KEYS[place], '_version')
      if version[1] == items[values + 1] then return end
      if version.err and not version.err:find('WRONGTYPE', 1, true) then call('HMGET', KEYS[place], '_version') end
      read(place)
      return CONFLICT
    end
    local stored = found[place] or read(place)
    local differing = difference(stored, layout, items, values)
    if not differing then return end
    if differing == '_version' or not layout.scope or #stored == 0 or layout.size == 0 then
      return CONFLICT
    end
    local fields = {}
    for i = 1, #stored, 2 do fields[stored[i]] = stored[i + 1] end
    for _, name in ipairs(cmsgpack.unpack(layout.scope)) do
      local expected_at = layout.places[name]
      if fields[name] ~= (expected_at and items[values + expected_at]) then return CONFLICT end
    end
    return DRIFTED
  end

  local function call_in_chunks(command, key, list, first, last)
    for from = first, last, CHUNK do
      call(command, key, unpack(list, from, last - from < CHUNK and last or from + CHUNK - 1))
      progress.wrote = true
    end
  end

  local function write(place, at, options)
    local key, from, to = KEYS[place], first_to_set(at), items[at + LAST]
    -- Set before removing: a key that vanishes for a moment loses its expiry, or in a migrating slot
    -- its life.
    if from == to and type(items[to]) == 'number' then
      local left = call('PTTL', key)
      call('RENAME', KEYS[items[to]], key)
      progress.wrote = true
      if left >= 0 then call('PEXPIRE', key, string.format('%d', math.max(left, 1))) end
    elseif from == to then
      call('SET', key, items[to], 'KEEPTTL')
      progress.wrote = true
    elseif options.replace and items[at + LAYOUT] == STRING then
      call('DEL', key)
      found[place], progress.wrote = NONE, true
      call_in_chunks('HSET', key, items, from, to)
    elseif to - from >= CHUNK then
      call_in_chunks('HSET', key, items, from, to)
    elseif from <= to then
      call('HSET', key, unpack(items, from, to))
      progress.wrote = true
    end
    if options == NONE then return end
    local removed = options.remove
    if options.replace then
      local kept, stored = {}, found[place] or call('HGETALL', key)
      for i = from, to, 2 do kept[items[i]] = true end
      removed = {}
      for i = 1, #stored, 2 do
        if not kept[stored[i]] then removed[#removed + 1] = stored[i] end
      end
    end
    if removed then call_in_chunks('HDEL', key, removed, 1, #removed) end
    if options.ttl == -1 then
      call('PERSIST', key)
    elseif options.ttl then
      if options.ttl ~= last_ttl then
        last_ttl = options.ttl
        ttl_text = string.format('%d', last_ttl > 0 and last_ttl or math.max(-last_ttl - time_of_call(), 1))
      end
      call('PEXPIRE', key, ttl_text)
    end
    if options.delete then call('DEL', key) end
    if options.ttl or options.delete then progress.wrote = true end
  end

  local function refuse_growth(_, at, options)
    -- Redis, whose error is OOM, lets a token be set after a removal. Dragonfly does not.
    local grows = options.grows or options.tokens and not full:find('OOM ', 1, true)
    if grows or first_to_set(at) <= items[at + LAST] then error({ err = full }) end
  end

  local function end_turn(place, _, options)
    -- The commit stands even if this fails.
    if options.ends_turn then pcall(turns.release, KEYS[place], options.turn) end
  end

  -- Visits each step, and gives the first result that is not DRIFTED, or else DRIFTED if any is.
  local function each_step(visit, first, last, at)
    local drifted
    for place = first, last do
      progress.place = place
      local result = visit(place, at, items[at + OPTIONS] or NONE)
      if result == DRIFTED then drifted = DRIFTED elseif result then return result end
      at = items[at + LAST] + 1
    end
    return drifted
  end

  -- The place of the present commit's writes, and the members in them once those are needed.
  local own_writes, written
  local function is_written(key, member)
    written = written or members_written(extras, own_writes)
    return written[key] and written[key][member]
  end

  -- Adds the failures of a commit's own checks to `failures`, and gives that.
  local function check_others(options, failures)
    local at, number = options.checks, 0
    own_writes, written = options.writes, nil
    while extras[at] do
      progress.place = extras[at + 2]
      local report = failure_of(extras, at + 1, is_written)
      if report then
        failures = failures or {}
        failures[#failures + 1], failures[#failures + 2] = number, report
      end
      at, number = extras[at] + 1, number + 1
    end
    return failures
  end

  local function commit(first, last, start, failures)
    if turns and each_step(is_held, first, last, start) then return HELD end
    local code = each_step(compare, first, last, start)
    if code == CONFLICT then return code end
    if failures and failures.problem then
      progress.place = failures.place
      error(failures.problem, 0)
    end
    local options = items[start + OPTIONS] or NONE
    if options.checks then failures = check_others(options, failures) end
    if failures then return CHECKS_FAILED, failures end

    if full == nil then full = quoted_stamp ~= NO_RECEIPT and memory_error('NX') or false end
    if full then each_step(refuse_growth, first, last, start) end
    local appends, writes = options.appends, options.writes
    if not make and (appends or writes) then try_out, make = writer(extras, progress) end
    if appends then try_out(appends) end
    if writes then try_out(writes) end
    -- XADD is the one command that cannot be tried out, so it goes first.
    if appends then make(appends) end
    each_step(write, first, last, start)
    if writes then make(writes) end
    if options.tokens and progress.wrote then
      for _, place in ipairs(options.tokens) do
        call('SET', KEYS[place], '')
        call('DEL', KEYS[place])
      end
    end
    if turns then each_step(end_turn, first, last, start) end
    return code
  end

  return function(index, first, last, start, failures)
    progress.wrote = false
    local ran, result, failed = pcall(commit, first, last, start, failures)
    local wrote = progress.wrote
    if not ran then return failure(index, wrote, progress.place, result), wrote end
    if failed then return { index, result, failed }, wrote end
    return result and { index, result, first, result == HELD and progress.place or last }, wrote
  end
end

