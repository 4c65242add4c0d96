-- Writes fields and raises the version.
-- KEYS: the hash. ARGV: 1 if it must not exist yet, then fields and values. Reply: 1 if written, or 0.
if ARGV[1] == '1' and redis.call('EXISTS', KEYS[1]) == 1 then
  return 0
end
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
redis.call('HINCRBY', KEYS[1], 'version', 1)
return 1
