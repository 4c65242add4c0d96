-- Replaces many strings with two commands. It follows steps.lua.

-- The items of a swap: LAST, LAYOUT, OPTIONS, the string that it expects, and the one that it sets.
local SWAP_ITEMS = 5
local MOST_SWAPS = 500

-- Redis has had this since 8.4. SET with IFEQ would do without the MGET, but on 8.8.0 it can destroy
-- another key.
local function set_all(arguments, count)
  local has_msetex = rawget(redis, 'REDIS_VERSION_NUM') and redis.REDIS_VERSION_NUM >= 0x80400
  if not has_msetex or count < 2 then return false end
  arguments[2 * count + 1] = 'KEEPTTL'
  return try('MSETEX', count, unpack(arguments, 1, 2 * count + 1)) == 1
end

-- Applies the swaps that follow each other from the commit `index`, whose key is `first` and whose items
-- begin at `at`. It gives how many there are, whether it wrote, and the places of the keys that it has
-- left alone, if any. Those may be held, in conflict or refused, which the general path finds out.
local function swap_strings(items, index, first, at, turns, failed)
  local count = 1
  while count < MOST_SWAPS and items[at + SWAP_ITEMS * count + LAYOUT] == SWAP do count = count + 1 end
  local stored, arguments, taken, left = try('MGET', unpack(KEYS, first, first + count - 1)), {}, 0
  for i = 0, count - 1 do
    local key, values = KEYS[first + i], at + SWAP_ITEMS * i + VALUES
    if stored[i + 1] == items[values + 1] and not (turns and turns.texts[key]) and not (failed and failed[index + i]) then
      taken = taken + 1
      arguments[2 * taken - 1], arguments[2 * taken] = key, items[values + 2]
    else
      left = left or {}
      left[first + i] = true
    end
  end
  if set_all(arguments, taken) then return count, true, left end
  local wrote = false
  for i = 0, count - 1 do
    if not (left and left[first + i]) then
      if try('SET', KEYS[first + i], items[at + SWAP_ITEMS * i + VALUES + 2], 'KEEPTTL').ok then
        wrote = true
      else
        left = left or {}
        left[first + i] = true
      end
    end
  end
  return count, wrote, left
end

