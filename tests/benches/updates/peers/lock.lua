-- Writes a value and releases the lock, unless the lock has expired.
-- KEYS: the value, its lock. ARGV: the lock's token, the value. Reply: 1 if written, or 0.
if redis.call('GET', KEYS[2]) ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[2])
redis.call('DEL', KEYS[2])
return 1
