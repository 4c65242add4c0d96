-- The start of every script: runs its requests once, however often the call is sent.
--
-- KEYS     the keys of the requests, then the receipt, then the slot's turns, then the keys of
--          shared checks, and then the other keys that checks and writes name
-- ARGV     quoted_stamp        what the receipt must begin with, '' if that is not known, or NO_RECEIPT
--          new_stamp           this call's
--          lifetime            how long to keep the receipt, in milliseconds
--          packed_requests     in MessagePack
--          other_key_count     how many keys follow the turns
--          optional_key_count  how many of them the shared checks have, if all of those hold when
--                              their keys are absent, or else ''
--          packed_shared       see checks.lua
--
-- Replies  a stamp, if the receipt has neither of those two. Nothing was done. A full
--          server's error follows it.
--          an error that begins with UNWRITTEN, if the receipt cannot be written. Nothing else was.
--          0, if every request simply succeeded.
--          {notes, ...} otherwise. `notes` is MessagePack: a list of {request, code, ...}, for each
--          other request. A repeated call gets the same notes.

local FAILED = 1 -- then the key at fault, and the error. Nothing was written.
local BROKEN = 2 -- the same, after a write

local NO_RECEIPT = 'without receipt!'
local STAMP_LENGTH = 16

-- `unpack` fails, or worse, at some 8,000 values.
local CHUNK = 1000

local KEYS, call, try, unpack = KEYS, redis.call, redis.pcall, unpack
local quoted_stamp, new_stamp, lifetime, packed_requests, other_key_count, optional_key_count,
  packed_shared = unpack(ARGV)
local key_count = #KEYS - 2 - other_key_count
local receipt, turns_key = KEYS[key_count + 1], KEYS[key_count + 2]

local function unwritten(problem) return { err = 'UNWRITTEN ' .. problem } end

-- The error with which the server refuses to grow, if it does. Redis checks only until a script's
-- first write, so this must be asked before a write that it does allow.
-- `condition` must be one that the receipt does not meet, so that nothing is set.
local function memory_error(condition)
  local probed = try('SET', receipt, '', condition, 'PX', lifetime)
  local problem = type(probed) == 'table' and probed.err
  return problem and (problem:find('OOM ', 1, true) or problem:find('Out of memory', 1, true)) and problem
end

-- The server's time in milliseconds, and the microseconds beyond them. Where TIME is denied, the
-- receipt is made to expire at a known time for a moment. Gives nothing if that is refused too, or
-- if the server cuts so long an expiry short.
local function clock()
  local time = try('TIME')
  if not time.err then return time[1] * 1000 + math.floor(time[2] / 1000), time[2] % 1000 end
  local far_future, noted = 2 ^ 45, call('GET', receipt)
  if not noted or try('SET', receipt, noted, 'PXAT', string.format('%d', far_future)).err then
    return
  end
  local left = try('PTTL', receipt)
  call('PEXPIRE', receipt, lifetime)
  if left > far_future / 2 then return far_future - left end
end

local call_time
local function time_of_call()
  call_time = call_time or clock() or error({ err = "NOPERM the script cannot run the 'time' command" })
  return call_time
end

-- A script cannot roll back, so a command that the user may not run must fail here and not halfway
-- through a commit.
local function open_receipt()
  local full = memory_error('XX')
  -- DEL goes first because a full server allows it, and then allows the rest. The writes go last, so
  -- that a failure leaves no key behind.
  for _, trial in ipairs({
    { 'DEL' }, { 'PEXPIRE', lifetime }, { 'PERSIST' }, { 'PTTL' }, { 'EXISTS' },
    { 'HMGET', 'a' }, { 'HRANDFIELD' }, { 'HDEL', 'a' }, { 'HSET', 'a', '' },
    { 'SET', '', 'PX', lifetime },
  }) do
    local result = try(trial[1], receipt, unpack(trial, 2))
    if type(result) == 'table' and result.err then
      try('DEL', receipt)
      return unwritten(result.err .. ' [' .. trial[1] .. ']')
    end
  end
  -- The stamp comes from the server, so that a late copy of a call cannot bring an old one back.
  local millis, micros = clock()
  if not millis then
    try('DEL', receipt)
    return unwritten("NOPERM the script cannot run the 'time' command")
  end
  local fine = micros and string.format('%03d', micros) or string.sub(new_stamp, 1, 3)
  local stamp = string.format('%013d%s', millis, fine)
  call('SET', receipt, stamp, 'PX', lifetime)
  return stamp .. (full or '')
end

-- `run` takes the unpacked requests. It gives their notes, if there are any, and whether it wrote.
-- `complete`, if it is given, adds to a reply what is too large to keep in the receipt.
local function once(run, complete)
  local noted = quoted_stamp == NO_RECEIPT and NO_RECEIPT or try('GET', receipt)
  if not noted then return open_receipt() end
  if noted.err then return unwritten(noted.err .. ' [GET]') end

  local stamp = #noted == STAMP_LENGTH and noted or string.sub(noted, 1, STAMP_LENGTH)
  local notes, packed
  if stamp == quoted_stamp then
    local wrote
    notes, wrote = run(cmsgpack.unpack(packed_requests))
    packed = notes and cmsgpack.pack(notes)
    noted = packed and new_stamp .. packed or new_stamp
    local saved = try('SET', receipt, noted, 'PX', lifetime)
    -- A full server allows the SET after a write that it does allow.
    if saved.err and try('PEXPIRE', receipt, lifetime) == 1 then
      saved = try('SET', receipt, noted, 'PX', lifetime)
    end
    -- An error reply must mean that nothing was written. Notes without a receipt would settle a call
    -- that a late copy of it could still run, so they are given only if something was.
    if saved.err and not wrote and stamp ~= NO_RECEIPT then return unwritten(saved.err) end
    -- Dragonfly checks its memory at every write. With the old stamp, a resent call would run again.
    if saved.err then try('DEL', receipt) end
  else
    -- A write, so that a replica refuses to answer and a WAIT covers what came before.
    call('PEXPIRE', receipt, lifetime)
    if stamp ~= new_stamp then return stamp end
    packed = string.sub(noted, STAMP_LENGTH + 1)
    notes = packed ~= '' and cmsgpack.unpack(packed)
  end
  if not notes then return 0 end
  local reply = { packed }
  if complete then complete(reply, notes) end
  return reply
end

-- The note of a request that raised `problem` over the key at `place`.
local function failure(request, wrote, place, problem)
  local text = type(problem) == 'table' and problem.err or tostring(problem)
  return { request, wrote and BROKEN or FAILED, KEYS[place], text }
end

-- What a key holds, for a reply: the fields of a hash, a string, or else an error.
local function record_at(key)
  local fields = try('HGETALL', key)
  return fields.err and try('GET', key) or fields
end

