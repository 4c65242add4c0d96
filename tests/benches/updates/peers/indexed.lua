-- Writes a value if the version is unchanged, and moves its entry in an index.
-- KEYS: the hash, the index. ARGV: the version read, the next version, the value, the old entry, the
-- new one. Reply: 1 if written, or 0.
if redis.call('HGET', KEYS[1], 'version') ~= ARGV[1] then
  return 0
end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'value', ARGV[3])
redis.call('ZREM', KEYS[2], ARGV[4])
redis.call('ZADD', KEYS[2], '0', ARGV[5])
return 1
