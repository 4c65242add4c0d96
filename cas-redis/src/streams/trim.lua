-- Removes the entries before the first that some group has not acknowledged.
--
-- KEYS   the stream
-- Reply  how many those were

local stream = KEYS[1]
if redis.call('XLEN', stream) == 0 then return 0 end

-- Ids do not fit Lua's numbers, so they are compared as text of one length.
local function padded(id)
  return (string.gsub(id, '%d+', function(part) return string.rep('0', 20 - #part) .. part end))
end

local function successor(id)
  local millis, sequence = string.match(id, '(%d+)-(%d+)')
  return #sequence < 15 and string.format('%s-%d', millis, sequence + 1) or id
end

local first_kept
for _, fields in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  local group = {}
  for i = 1, #fields, 2 do group[fields[i]] = fields[i + 1] end
  local fresh = successor(group['last-delivered-id'])
  -- `XGROUP SETID` can put a group before its pending entries.
  for _, id in ipairs({ fresh, redis.call('XPENDING', stream, group.name)[2] or fresh }) do
    if not first_kept or padded(id) < padded(first_kept) then first_kept = id end
  end
end
return first_kept and redis.call('XTRIM', stream, 'MINID', first_kept) or 0
