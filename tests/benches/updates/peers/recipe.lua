-- Writes a value if the version is unchanged.
-- KEYS: the hash. ARGV: the version read, the next version, the value. Reply: 1 if written, or 0.
if redis.call('HGET', KEYS[1], 'version') ~= ARGV[1] then
  return 0
end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'value', ARGV[3])
return 1
