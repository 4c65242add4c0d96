-- Checks the receipt, runs the commits, and saves their notes. See protocol.lua.

local function answer(notes, packed)
  local reply = { packed }
  for i = 1, #notes, 5 do
    if notes[i + 1] == CONFLICT then
      for step = notes[i], notes[i + 2] do reply[#reply + 1] = try('HGETALL', KEYS[step]) end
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
local stamp = #noted == 16 and noted or string.sub(noted, 1, 16)
if stamp ~= ARGV[1] then
  -- A write, so that a replica refuses to answer and a WAIT covers what came before.
  call('PEXPIRE', receipt, ARGV[3])
  if stamp ~= ARGV[2] then return stamp end
  local packed = string.sub(noted, 17)
  return packed == '' and 0 or answer(cmsgpack.unpack(packed), packed)
end

-- The text of each key's turn. There is seldom any.
local turns = {}
if call('EXISTS', turns_key) == 1 then
  for from = 1, step_count, CHUNK do
    local to = math.min(from + CHUNK - 1, step_count)
    local texts = call('HMGET', turns_key, unpack(KEYS, from, to))
    for i = 1, #texts do
      if texts[i] then turns[KEYS[from + i - 1]] = texts[i] end
    end
  end
end

local items, unpack = cmsgpack.unpack(ARGV[4]), unpack
local first, at, noted_count, notes, any_written, run = 1, 1, 0
while first <= step_count do
  local key, last = KEYS[first], first
  local to, version, options = items[at], items[at + 1], items[at + 2]
  local wrote, code, a, b, c
  if version and not options and to > at + 2 and to - at < CHUNK and not turns[key] then
    -- Most commits are this: one key, whose version must match, and a few fields to set.
    local result = try('HGET', key, '_version')
    if result == version then result = try('HSET', key, unpack(items, at + 3, to)) end
    wrote = result == 0 or type(result) == 'number'
    if not wrote then
      code, a = CONFLICT, last
      if type(result) == 'table' then code, c = FAILED, result.err end
    end
  else
    for _ = 1, options and options.more or 0 do last, to = last + 1, items[to + 1] end
    if not run then
      -- @include steps.lua
      run = step_runner(items, turns)
    end
    wrote, code, a, b, c = run(first, last, at)
  end
  if code then
    local n = noted_count
    -- A table that is made at its size need not grow.
    notes = notes or { 0, 0, 0, 0, 0 }
    notes[n + 1], notes[n + 2], notes[n + 3] = first, code, a or 0
    notes[n + 4], notes[n + 5], noted_count = b or 0, c or '', n + 5
  end
  any_written = any_written or wrote
  first, at = last + 1, to + 1
end

local packed = notes and cmsgpack.pack(notes)
noted = packed and ARGV[2] .. packed or ARGV[2]
local saved = try('SET', receipt, noted, 'PX', ARGV[3])
-- A full server allows the SET after a write that it does allow.
if saved.err and try('PEXPIRE', receipt, ARGV[3]) == 1 then
  saved = try('SET', receipt, noted, 'PX', ARGV[3])
end
-- An error reply must mean that nothing was written. Notes without a receipt would settle a request
-- that a late copy of it could still run, so they are given only if something was.
if saved.err and not any_written then return saved end
return notes and answer(notes, packed) or 0
