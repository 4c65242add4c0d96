-- Adds 1 to a balance, and raises the version of every account that it changes.
-- KEYS: the account that gains and, in a transfer, the one that loses. Reply: the new balance.
if KEYS[2] then
  redis.call('HINCRBY', KEYS[2], 'balance', '-1')
  redis.call('HINCRBY', KEYS[2], 'version', '1')
end
redis.call('HINCRBY', KEYS[1], 'version', '1')
return redis.call('HINCRBY', KEYS[1], 'balance', '1')
