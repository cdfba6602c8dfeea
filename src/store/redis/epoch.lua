#!lua flags=allow-oom
-- Changes that must not cross an epoch.
-- KEYS: state, holds, journal, staged state, staged holds. ARGV: step, epoch, entry number, format.
local step, epoch = ARGV[1], tonumber(ARGV[2])
local current = tonumber(redis.call('HGET', KEYS[1], '#epoch') or 0)
if step == 'probe' then
  for _, command in ipairs({ { 'HSET', '', '' }, { 'HDEL', '' }, { 'SET', '' }, { 'DEL' }, { 'XADD', '*', '', '' } }) do
    if not redis.acl_check_cmd(command[1], KEYS[1], unpack(command, 2)) then
      return redis.error_reply('NOPERM the user needs ' .. command[1])
    end
  end
elseif step == 'trim' and current == epoch then
  if tonumber(redis.call('HGET', KEYS[1], '#archived')) < tonumber(ARGV[3]) then
    redis.call('XTRIM', KEYS[3], 'MINID', ARGV[3])
    redis.call('HSET', KEYS[1], '#archived', ARGV[3])
  end
elseif step == 'fence' and math.abs(current) < epoch then
  redis.call('HSET', KEYS[1], '#epoch', -epoch)
elseif step == 'reopen' and current == -epoch and redis.call('HGET', KEYS[1], '#seq') == ARGV[3] then
  redis.call('HSET', KEYS[1], '#epoch', epoch, '#format', ARGV[4])
elseif step == 'empty' and current == -epoch then
  local owner = redis.call('HGET', KEYS[1], '#owner') or ''
  -- A rebuild that never finished has left its staged state behind.
  local staged = redis.call('HGET', KEYS[1], '#staged')
  if staged and staged ~= ARGV[2] then redis.call('UNLINK', KEYS[1] .. ':' .. staged, KEYS[2] .. ':' .. staged) end
  redis.call('UNLINK', KEYS[1], KEYS[3])
  redis.call('HSET', KEYS[1], '#epoch', current, '#owner', owner, '#staged', ARGV[2])
elseif step == 'install' and current == -epoch then
  redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3])
  redis.call('RENAME', KEYS[4], KEYS[1])
  if redis.call('EXISTS', KEYS[5]) == 1 then redis.call('RENAME', KEYS[5], KEYS[2]) end
elseif step == 'install' then
  redis.call('UNLINK', KEYS[4], KEYS[5])
end
return 1
