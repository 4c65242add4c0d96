-- Applies independent commits, each all or nothing, and notes their outcomes in a receipt.
--
-- KEYS     the key of each step, then the receipt, then the slot's turns
-- ARGV[1]  the stamp that the receipt must begin with, or '' if it is not known
-- ARGV[2]  this request's stamp
-- ARGV[3]  how long to keep the receipt, in milliseconds
-- ARGV[4]  MessagePack: the steps, each {version or false, options or false, field, value, ...}
--
-- Options  more     how many of the following steps belong to the same commit
--          absent   the key must not exist
--          same     {field, value, ...} must be stored; with `count`, there are no other fields
--          remove   fields to remove; with `replace`, every field that the step does not set
--          ttl      milliseconds, or -1 for no expiry
--          delete   remove the key
--          append   the key is a stream, and the fields are an entry
--          add      see `add`
--          turn     the turn that the step is under, or that it takes (`claim`) or ends (`release`)
--
-- Replies  a stamp, if the receipt does not have the expected one. Nothing was done.
--          {notes, record, ...} otherwise. `notes` is MessagePack, {step, code, a, b, c, ...}, for the
--          first step of each commit that did not simply succeed. The records are those of the
--          commits in conflict. A repeated request gets the same notes.

local CONFLICT = 1 -- a: the commit's last step
local HELD = 2 -- a: 1 if its claim is next in line
local ADDED = 3 -- a: the value before, b: the version number before, c: the nonce
local DECLINED = 4
local FAILED = 5 -- a: the step at fault, c: the error. Nothing was written.
local BROKEN = 6 -- the same, after a write

local call = redis.call
local receipt, turns_key = KEYS[#KEYS - 1], KEYS[#KEYS]

local function answer(notes, packed)
  local reply = { packed }
  for i = 1, #notes, 5 do
    if notes[i + 1] == CONFLICT then
      for step = notes[i], notes[i + 2] do
        reply[#reply + 1] = redis.pcall('HGETALL', KEYS[step])
      end
    end
  end
  return reply
end

local noted = call('GET', receipt)
if not noted then
  -- A script cannot roll back, so a command that the user may not run must fail here and not halfway
  -- through a commit. DEL goes first because a full server allows it, and then allows the rest.
  -- HSET goes last, so that a failure leaves no key behind.
  call('DEL', receipt)
  call('PEXPIRE', receipt, ARGV[3])
  call('PERSIST', receipt)
  call('HKEYS', receipt)
  call('HDEL', receipt, 'a')
  call('HSET', receipt, 'a', '')
  call('HDEL', receipt, 'a')
  -- The stamp comes from the server, so that a late copy of a request cannot bring an old one back.
  local time = call('TIME')
  local stamp = string.format('%010d%06d', time[1], time[2])
  call('SET', receipt, stamp, 'PX', ARGV[3])
  return stamp
end
local stamp = string.sub(noted, 1, 16)
if stamp ~= ARGV[1] then
  -- A write, so that a replica refuses to answer and a WAIT covers what came before.
  call('PEXPIRE', receipt, ARGV[3])
  if stamp ~= ARGV[2] then return stamp end
  local packed = string.sub(noted, 17)
  return answer(cmsgpack.unpack(packed), packed)
end

local steps = cmsgpack.unpack(ARGV[4])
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

-- The text of each key's turn. There is seldom any, and then `turns` stays nil.
local turns
if call('EXISTS', turns_key) == 1 then
  turns = {}
  for from = 1, #steps, 1000 do
    local texts = call('HMGET', turns_key, unpack(KEYS, from, math.min(from + 999, #steps)))
    for i = 1, #texts do
      if texts[i] then turns[KEYS[from + i - 1]] = texts[i] end
    end
  end
end

-- How long, in milliseconds, the next in line keeps its place without asking again.
local PLACE_KEPT = 100

local now
local function clock()
  if not now then
    local time = call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return now
end

-- Holder, held until, next in line, next until, and since when the next has waited.
local function parse_turn(text)
  local a, b, c, d, e = string.match(text or '', '^(%d+) (%d+) (%d+) (%d+) (%d+)$')
  if not a then return 0, 0, 0, 0, 0 end
  return a + 0, b + 0, c + 0, d + 0, e + 0
end

-- Whether a step is a claim that no longer wait is ahead of.
local function has_room(key, options)
  local _, _, next_id, next_until, next_since = parse_turn(turns[key])
  return next_until <= clock() or next_id == options.turn or now - options.claim[2] < next_since
end

-- Whether a step must wait. Only a claim yields to the next in line, and only a new claim.
local function must_wait(key, step, options)
  if not (#step > 2 or options.ttl or options.delete or options.add or options.claim) then
    return false
  end
  local holder, held_until = parse_turn(turns[key])
  if held_until > clock() then return holder ~= options.turn end
  return options.claim and not has_room(key, options)
end

-- Takes a turn, joins or leaves the line for it, or ends it.
local function move_turn(key, options, held, is_next)
  local holder, held_until, next_id, next_until, next_since = parse_turn(turns[key])
  local id, claim = options.turn, options.claim
  if claim and not held then
    holder, held_until = id, clock() + claim[1]
  elseif not claim and holder == id then
    held_until = 0
  elseif not is_next and next_id ~= id then
    return
  end
  if held and is_next then
    next_id, next_until, next_since = id, clock() + PLACE_KEPT, now - claim[2]
  elseif next_id == id then
    next_until = 0
  end
  local left = math.max(held_until, next_until) - clock()
  if left <= 0 then
    turns[key] = nil
    call('HDEL', turns_key, key)
    return
  end
  turns[key] = string.format('%d %d %d %d %d', holder, held_until, next_id, next_until, next_since)
  call('HSET', turns_key, key, turns[key])
  if call('PTTL', turns_key) < left then expire(turns_key, left) end
  -- Clears away, one at a time, the turns of processes that died.
  local other = call('HRANDFIELD', turns_key, 1, 'WITHVALUES')
  local _, other_held_until, _, other_next_until = parse_turn(other[2])
  if other[1] and math.max(other_held_until, other_next_until) <= now then
    call('HDEL', turns_key, other[1])
  end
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

local function commit(first, last)
  local held = false
  for i = first, turns and last or 0 do
    held = held or turns[KEYS[i]] and must_wait(KEYS[i], steps[i], steps[i][2] or NONE)
  end
  local step = steps[first]
  local options = step[2]
  if options and (options.claim or options.release) then
    turns = turns or {}
    -- A claim that kept its place on some keys while behind on others could deadlock.
    local is_next = held
    for i = first, last do is_next = is_next and has_room(KEYS[i], steps[i][2]) end
    for i = first, last do move_turn(KEYS[i], steps[i][2], held, is_next) end
    if held then return HELD, is_next and 1 or 0 end
    return
  end
  if held then return HELD, 0 end
  -- Most commits are this: one key, whose version must match, and a few fields to set.
  if not options and step[1] and #step > 2 and #step < 1000 then
    if call('HGET', KEYS[first], '_version') ~= step[1] then return CONFLICT, last end
    call('HSET', KEYS[first], unpack(step, 3))
    return
  end
  if options and options.add then return add(KEYS[first], step, options) end
  for i = first, last do
    at = i
    if not holds(KEYS[i], steps[i][1], steps[i][2] or NONE) then return CONFLICT, last end
  end
  for i = first, last do
    at = i
    write(KEYS[i], steps[i], steps[i][2] or NONE)
  end
end

local notes, first, any_written = {}, 1, false
while first <= #steps do
  local options = steps[first][2]
  local last = first + (options and options.more or 0)
  at, wrote = first, false
  local ran, code, a, b, c = pcall(commit, first, last)
  if not ran then
    code, a, c = wrote and BROKEN or FAILED, at, type(code) == 'table' and code.err or tostring(code)
  end
  if code then
    local n = #notes
    notes[n + 1], notes[n + 2] = first, code
    notes[n + 3], notes[n + 4], notes[n + 5] = a or 0, b or 0, c or ''
  end
  any_written = any_written or wrote or not code
  first = last + 1
end

local packed = cmsgpack.pack(notes)
local saved = redis.pcall('SET', receipt, ARGV[2] .. packed, 'PX', ARGV[3])
-- A full server allows the SET after a write that it does allow.
if saved.err and redis.pcall('PEXPIRE', receipt, ARGV[3]) == 1 then
  saved = redis.pcall('SET', receipt, ARGV[2] .. packed, 'PX', ARGV[3])
end
-- An error reply must mean that nothing was written.
if saved.err and not any_written then return saved end
return answer(notes, packed)
