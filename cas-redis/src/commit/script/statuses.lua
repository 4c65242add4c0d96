-- What any write does to indexes, by the rules of `Indexing::spoils`. It follows turns.lua.
--
-- Writers  a list in MessagePack, with an item for each type that is written in each partition:
--            status  the place of its status key
--            kept    the fields of the indexes that it keeps right, in one string

-- Gives the turns if there are any, and each status that exists by the place of its key. Most
-- calls have neither, and find that out with one command.
local function survey()
  if call('EXISTS', unpack(KEYS, key_count + 2)) == 0 then return end
  local statuses = {}
  for _, writer in ipairs(cmsgpack.unpack(packed_writers)) do
    local place, kept = unpack(writer)
    local stored, status = call('HGETALL', KEYS[place]), {}
    for i = 1, #stored, 2 do
      local field = stored[i]
      if string.sub(field, 1, 6) == 'index:' and not string.find(kept, field, 1, true) then
        call('HDEL', KEYS[place], field)
      else
        status[field] = stored[i + 1]
      end
    end
    statuses[place] = status
  end
  return call('EXISTS', turns_key) == 1 and read_turns(), statuses
end

