-- Checks on keys other than records, as `Predicate` describes them. It follows turns.lua.
--
-- Check    items of a list: one of the kinds below, the place of its key, and then what the kind says
local FIELD_IS = 1 -- the field, and its value or false
local HAS_ONLY_FIELDS = 2 -- the set of their names
local HAS_MEMBER = 3 -- the member
local IS_DUE = 4 -- the member
local SPAN_IS_EMPTY = 5 -- its ends, as ZRANGE BYLEX takes them
local IS_PENDING = 6 -- the entry's id, and the group
local HAS_ENTRY = 7 -- the entry's id
local NEVER_EXPIRES = 8
local ALWAYS_FAILS = 9
--
-- Shared   a list of {users, check...}. `users` is MessagePack: request, number of the check in it, ...

-- Gives what the check that begins at `at` reports if it fails. `is_written` says whether the same commit
-- adds or removes a member.
local function failure_of(list, at, is_written)
  local kind, key, first, second = list[at], KEYS[list[at + 1]], list[at + 2], list[at + 3]
  local holds
  if kind == FIELD_IS then
    local value = call('HMGET', key, first)[1]
    return value ~= second and { value or nil }
  elseif kind == HAS_ONLY_FIELDS then
    local stored, others = call('HGETALL', key), {}
    for i = 1, #stored, 2 do
      if not first[stored[i]] then others[#others + 1] = stored[i] end
    end
    return others[1] and others
  elseif kind == SPAN_IS_EMPTY then
    local skipped, member = 0
    repeat
      member = call('ZRANGE', key, first, second, 'BYLEX', 'LIMIT', skipped, 1)[1]
      skipped = skipped + 1
    until not (member and is_written and is_written(key, member))
    return member and { member }
  elseif kind == HAS_MEMBER then
    holds = call('ZSCORE', key, first)
  elseif kind == IS_DUE then
    local score = call('ZSCORE', key, first)
    holds = score and tonumber(score) <= time_of_call()
  elseif kind == IS_PENDING then
    -- Kvrocks leaves out the id at the end of a range.
    local pending = call('XPENDING', key, second, first, '+', 1)[1]
    holds = pending and pending[1] == first
  elseif kind == HAS_ENTRY then
    holds = call('XRANGE', key, first, first)[1]
  elseif kind == NEVER_EXPIRES then
    holds = call('PTTL', key) < 0
  end
  return not holds and {}
end

-- Makes the shared checks. It gives the turns if there are any, and the failures of each request that
-- has any: {number, report, ...}, with `problem` and `place` if a check could not be made. Most calls
-- have neither, and find that out with one command.
local function survey()
  local last = optional_key_count ~= '' and key_count + 2 + optional_key_count
  if last and call('EXISTS', unpack(KEYS, key_count + 2, last)) == 0 then return end
  local failed
  for _, shared in ipairs(cmsgpack.unpack(packed_shared)) do
    local ran, report = pcall(failure_of, shared, 2)
    local users = report and cmsgpack.unpack(shared[1])
    for i = 1, users and #users or 0, 2 do
      failed = failed or {}
      local own = failed[users[i]] or {}
      failed[users[i]], own[#own + 1], own[#own + 2] = own, users[i + 1], report
      if not ran then own.problem, own.place = report, shared[3] end
    end
  end
  return call('EXISTS', turns_key) == 1 and read_turns(), failed
end

