-- Removes acknowledged entries, unless a group has been created since the client looked.
--
-- KEYS   the stream, and the hash that notes when a group is created
-- ARGV   that note as the client saw it, and then the fields of `Cut` in trim.rs
-- Reply  how many entries were removed, or nil if the note has changed

local stream, joins = unpack(KEYS)
local last_join, owed_from, surplus, old_before = unpack(ARGV)

if (redis.call('HMGET', joins, 'last')[1] or '') ~= last_join then return false end
local removed = 0
if surplus ~= '0' then
  removed = redis.call('XTRIM', stream, 'MINID', '~', owed_from, 'LIMIT', surplus)
end
return removed + redis.call('XTRIM', stream, 'MINID', old_before)
