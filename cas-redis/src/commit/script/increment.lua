-- Adds to integer fields, within bounds. It follows receipt.lua, turns.lua and checks.lua.
--
-- Requests  two lists. The first has the items of every key. Those that begin at `at` are:
local LAST = 0 -- the place of its last item
local FORM = 1 -- the place of its form in the second list
local ADDITIONS = 2 -- from here on, for each addition: amount, min, max
--
-- Form      a list, which keys share:
--           field        the field to add to
--           lowest       the range of its type
--           highest
--           schema       what `_schema` must be, or false for none
--           nonce        the random part of the new version
--           ttl          milliseconds, -1 for no expiry, or false to keep it
--           initial      {field, value, ...} of the record to create if there is none, or false
--           initial_ttl

local JUDGED = 3 -- then the value and the version number before, and {field, value, ...} after
local DECLINED = 4

-- A double is exact well beyond this. Larger numbers are left to the client.
local EXACT = 1e15
-- The record goes into the receipt, since its version follows every field. A larger one is left to
-- the client too.
local LARGEST_RECORD = 16384

local wrote

local find, match, format = string.find, string.match, string.format

local function increment(index, items, at, form)
  local field, lowest, highest, schema, nonce, ttl, initial, initial_ttl = unpack(form)
  local key = KEYS[index]
  local record = call('HGETALL', key)
  local is_new = #record == 0 and initial
  -- Copied, as the form is shared. It is cut just over CHUNK, so that a larger record is declined below.
  if is_new then record, ttl = { unpack(initial, 1, math.min(#initial, CHUNK + 2)) }, initial_ttl end

  local length, size, field_at, version_at, stored_schema = #record, 0, 0, 0, false
  for i = 2, length, 2 do
    local name = record[i - 1]
    size = size + #name + #record[i]
    if name == field then field_at = i
    elseif name == '_version' then version_at = i
    elseif name == '_schema' then stored_schema = record[i] end
  end
  local text, version = record[field_at], record[version_at]
  local digits = version and match(version, '^([1-9]%d*)%-[0-9a-f]+$')
  local number = digits and #version == #digits + 17 and digits + 0
  local before = text and (text == '0' and 0 or find(text, '^%-?[1-9]%d*$') and text + 0)
  if not number or number >= EXACT or stored_schema ~= schema or length > CHUNK
    or size > LARGEST_RECORD or not before or before < lowest or before > highest
    or before >= EXACT or before <= -EXACT then
    return { index, DECLINED }
  end
  if is_new then number = 0 end

  local value, accepted = before, 0
  for i = at + ADDITIONS, items[at + LAST], 3 do
    local sum, min, max = value + items[i], items[i + 1], items[i + 2]
    if sum >= EXACT or sum <= -EXACT then return { index, DECLINED } end
    if sum >= min and sum <= max then value, accepted = sum, accepted + 1 end
  end
  if accepted == 0 then return { index, JUDGED, before, number, {} } end

  text, version = format('%d', value), format('%d-%s', number + accepted, nonce)
  record[field_at], record[version_at] = text, version
  if is_new then
    call('HSET', key, unpack(record))
  else
    call('HSET', key, field, text, '_version', version)
  end
  wrote = true
  if ttl == -1 then call('PERSIST', key) elseif ttl then call('PEXPIRE', key, format('%d', ttl)) end
  return { index, JUDGED, before, number, record }
end

return once(function(items, forms)
  local turns, failed = survey()
  local notes, any_written, at = {}, false, 1
  for index = 1, key_count do
    wrote = false
    if failed and failed[index] or turns and turns.holder(KEYS[index]) then
      notes[index] = { index, DECLINED }
    else
      local ran, note = pcall(increment, index, items, at, forms[items[at + FORM]])
      notes[index] = ran and note or failure(index, wrote, index, note)
    end
    any_written, at = any_written or wrote, items[at + LAST] + 1
  end
  return notes, any_written
end)
