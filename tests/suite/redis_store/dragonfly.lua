-- Runs a script's commands as Dragonfly does. It checks memory before every write that may need
-- some, and cuts an expiry to 8.5 years without a word.
--
-- If the key `room` exists, it counts the writes that still fit.
local real = redis
local function try(command, ...)
  local arguments = { ... }
  local grows = command == 'SET' or command == 'HSET' or command == 'XADD' or command == 'ZADD'
  if grows and real.call('EXISTS', 'room') == 1 and real.call('DECR', 'room') < 0 then
    return { err = 'ERR Out of memory' }
  end
  if arguments[3] == 'PXAT' then arguments[3], arguments[4] = 'PX', '268435455000' end
  return real.pcall(command, unpack(arguments))
end
local redis = { pcall = try, call = function(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end }
