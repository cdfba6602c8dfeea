#!lua flags=no-writes
-- Reads values at one instant. Unlike a transaction, this is allowed while Redis is out of memory.
-- KEYS: the state hash, the holds hash, then the expiring keys. ARGV: whether to add all holds, then for each value
-- a letter for its space and its name.
local values, next_timed = {}, 3
for index = 2, #ARGV, 2 do
  local space = ARGV[index]
  if space == 't' then
    values[index / 2], next_timed = redis.call('GET', KEYS[next_timed]), next_timed + 1
  else
    values[index / 2] = redis.call('HGET', KEYS[space == 's' and 1 or 2], ARGV[index + 1])
  end
end
local holds = ARGV[1] == '1' and redis.call('HVALS', KEYS[2]) or {}
return { redis.call('HMGET', KEYS[1], '#epoch', '#seq'), values, holds }
