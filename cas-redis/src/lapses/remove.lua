-- Removes records that have lapsed. A full server allows all of this.
--
-- KEYS  the list, then the records
-- ARGV  a time that the server's clock has shown, in milliseconds

local list, now = KEYS[1], tonumber(ARGV[1])
for place = 2, #KEYS do
  local record = KEYS[place]
  local due = redis.call('ZSCORE', list, record)
  if due and tonumber(due) <= now then
    -- A build that keeps no list has rewritten a record that has an expiry.
    if redis.call('PTTL', record) == -1 then redis.call('DEL', record) end
    redis.call('ZREM', list, record)
  end
end
