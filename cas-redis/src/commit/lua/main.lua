-- Checks the receipt, runs the commits, and saves their notes. See protocol.lua.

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

-- The text of each key's turn. There is seldom any.
local turns = {}
if call('EXISTS', turns_key) == 1 then
  for from = 1, #steps, 1000 do
    local texts = call('HMGET', turns_key, unpack(KEYS, from, math.min(from + 999, #steps)))
    for i = 1, #texts do
      if texts[i] then turns[KEYS[from + i - 1]] = texts[i] end
    end
  end
end

local notes, first, any_written, run = {}, 1, false, nil
while first <= #steps do
  local key, step = KEYS[first], steps[first]
  local options = step[2]
  local last = first + (options and options.more or 0)
  local wrote, code, a, b, c
  if options or not step[1] or #step == 2 or #step > 1000 or turns[key] then
    run = run or step_runner(steps, turns)
    wrote, code, a, b, c = run(first, last)
  else
    -- Most commits are this: one key, whose version must match, and a few fields to set.
    local result = redis.pcall('HGET', key, '_version')
    if result == step[1] then result = redis.pcall('HSET', key, unpack(step, 3)) end
    wrote = type(result) == 'number'
    if type(result) == 'table' then
      code, a, c = FAILED, first, result.err
    elseif not wrote then
      code, a = CONFLICT, last
    end
  end
  if code then
    local n = #notes
    notes[n + 1], notes[n + 2] = first, code
    notes[n + 3], notes[n + 4], notes[n + 5] = a or 0, b or 0, c or ''
  end
  any_written = any_written or wrote
  first = last + 1
end

local packed = cmsgpack.pack(notes)
local saved = redis.pcall('SET', receipt, ARGV[2] .. packed, 'PX', ARGV[3])
-- A full server allows the SET after a write that it does allow.
if saved.err and redis.pcall('PEXPIRE', receipt, ARGV[3]) == 1 then
  saved = redis.pcall('SET', receipt, ARGV[2] .. packed, 'PX', ARGV[3])
end
-- An error reply must mean that nothing was written. Notes without a receipt would settle a request
-- that a late copy of it could still run, so they are given only if something was.
if saved.err and not any_written then return saved end
return answer(notes, packed)
