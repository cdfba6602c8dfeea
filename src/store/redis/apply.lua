-- Applies a group of batches, each whole or not at all. `ledger/batch.rs` is the same machine in Rust.
-- `link.rs` puts two lines before this: the script's flags, and `HAS_ROOM`, which is false once Redis has refused the
-- group for lack of memory.
-- KEYS: the state hash, the holds hash, the journal stream, this writer's last reply, then the expiring keys.
-- ARGV: the group's number, its deadline, the trusted epoch, the least that the journal must reach, then
-- what `group.rs` packs.
local ARGV, call, read, pack = ARGV, redis.call, struct.unpack, struct.pack
local number, deadline_ms, epoch, min_seq = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local state_names, hold_names = cmsgpack.unpack(ARGV[5])
local program, BEFORE_TEXTS = ARGV[6], 7
local ABSENT, PRESENT, EQUALS, BACKLOG, ADD, PUT, DELETE, APPEND, ROOM, LACKS = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local COUNT_MAX, COUNTER = 9007199254740991, '<dddddd'
local ZERO = pack(COUNTER, 0, 0, 0, 0, 0, 0)

-- A slot is a key's place in `values`: three numbers of the store's own, state, then holds, then expiring keys.
local values = call('HMGET', KEYS[1], unpack(state_names))
local seq, archived = tonumber(values[2]), tonumber(values[3])
-- An error's first word is its code only if more words follow. Otherwise Redis puts `ERR` before it.
if values[1] ~= epoch or seq < min_seq then return redis.error_reply('UNTRUSTED the ledger has changed or gone back') end

-- A writer sends one group at a time, so its last reply is all that a resend needs, and anything older is late.
local last = call('GET', KEYS[4])
local last_number = last and read('<d', last) or 0
if last_number == number then return last end
local time = call('TIME')
if last_number > number or time[1] * 1000 + math.floor(time[2] / 1000) > deadline_ms then
  return redis.error_reply('LATE this group is no longer awaited')
end

local last_state, last_hold = #state_names, #state_names + #hold_names
local function load(first, found)
  for index = 1, #found do values[first + index] = found[index] end
end
if last_hold > last_state then load(last_state, call('HMGET', KEYS[2], unpack(hold_names))) end
if #KEYS > 4 then load(last_hold, call('MGET', unpack(KEYS, 5))) end
local stored = { unpack(values) }

-- One lane of a counter. Gives nothing if the step is refused.
local function step(count, stored_window, delta, min, max, window)
  if stored_window > window then
    if max == COUNT_MAX then return count, stored_window end
  else
    count = (stored_window == window and count or 0) + delta
    if count >= min and count <= max then return count, window end
  end
end

local function add(counter, at)
  local c1, w1, c2, w2, c3, w3 = read(COUNTER, counter and #counter == #ZERO and counter or ZERO)
  local d1, min1, max1, in1, d2, min2, max2, in2, d3, min3, max3, in3 = read('<dddddddddddd', program, at)
  c1, w1 = step(c1, w1, d1, min1, max1, in1)
  c2, w2 = step(c2, w2, d2, min2, max2, in2)
  c3, w3 = step(c3, w3, d3, min3, max3, in3)
  return c1 and c2 and c3 and pack(COUNTER, c1, w1, c2, w2, c3, w3)
end

-- A bucket of the key filter, with one more trace. `ledger/key_filter.rs` has the format.
local function remember(bucket, trace)
  local minute, first = read('<I3', trace, 5), 1
  while first < #bucket and (minute - read('<I3', bucket, first + 4) + 2 ^ 23) % 2 ^ 24 - 2 ^ 23 > 1445 do
    first = first + 7
  end
  return (first > 1 and string.sub(bucket, first) or bucket) .. trace
end

local counters, counter_count, lines, line_count, refusals, expiries, undo = {}, 0, {}, 0, {}, {}, {}
local batch, next_batch, size = 0, 1, #program
while next_batch <= size do
  local length, at = read('<I4', program, next_batch)
  next_batch = at + length
  local op, undo_count, counters_before, lines_before = 0, 0, counter_count, line_count
  while at < next_batch do
    local code, slot, text, amount
    code, slot, text, amount, at = read('<BHHd', program, at)
    local found, passed, value = values[slot], true, nil
    if code == ADD then
      value, at, counter_count = add(found, at), at + 96, counter_count + 1
      passed, counters[counter_count] = value, value
    elseif code == ABSENT then
      passed = not found
    elseif code == PRESENT then
      passed = found
    elseif code == EQUALS then
      passed = found == ARGV[BEFORE_TEXTS + text]
    elseif code == PUT then
      value = ARGV[BEFORE_TEXTS + text]
    elseif code == DELETE then
      value = false
    elseif code == BACKLOG then
      passed = seq + line_count - archived < amount
    elseif code == APPEND then
      line_count = line_count + 1
      lines[line_count] = ARGV[BEFORE_TEXTS + text]
    elseif code == ROOM then
      passed = HAS_ROOM
    elseif code == LACKS then
      passed = not (found and string.find(found, ARGV[BEFORE_TEXTS + text], 1, true))
    else
      value = remember(found or '', ARGV[BEFORE_TEXTS + text])
    end
    if not passed then
      refusals[#refusals + 1] = { batch, op, found or '' }
      for back = undo_count - 2, 1, -3 do values[undo[back]], expiries[undo[back]] = undo[back + 1], undo[back + 2] end
      counter_count, line_count = counters_before, lines_before
      break
    end
    if value ~= nil then
      undo[undo_count + 1], undo[undo_count + 2], undo[undo_count + 3] = slot, found, expiries[slot] or false
      undo_count, values[slot] = undo_count + 3, value
      if slot > last_hold then expiries[slot] = value and amount end
    end
    op = op + 1
  end
  batch = batch + 1
end

-- Nothing above wrote, so a failure there left no trace. Below, only an ACL or the journal could refuse a write.
local may = redis.acl_check_cmd
if not (may('HSET', KEYS[1], '', '') and may('HDEL', KEYS[1], '') and may('SET', KEYS[4], '') and may('DEL', KEYS[4])) then
  return redis.error_reply('NOPERM the user needs HSET, HDEL, SET and DEL')
end
if line_count > 0 then
  values[2] = string.format('%d', seq + line_count)
  call('XADD', KEYS[3], values[2] .. '-0', 'lines', table.concat(lines, '\n', 1, line_count))
end
local function save_hash(key, names, first)
  local puts, put_count, deletes, delete_count = {}, 0, {}, 0
  for index = 1, #names do
    local value = values[first + index]
    if value ~= stored[first + index] then
      if value then
        puts[put_count + 1], puts[put_count + 2], put_count = names[index], value, put_count + 2
      else
        deletes[delete_count + 1], delete_count = names[index], delete_count + 1
      end
    end
  end
  if put_count > 0 then call('HSET', key, unpack(puts)) end
  if delete_count > 0 then call('HDEL', key, unpack(deletes)) end
end
save_hash(KEYS[1], state_names, 0)
save_hash(KEYS[2], hold_names, last_state)
for index = 5, #KEYS do
  local slot = last_hold + index - 4
  if expiries[slot] then
    call('SET', KEYS[index], values[slot], 'PXAT', string.format('%d', expiries[slot]))
  elseif stored[slot] and not values[slot] then
    call('DEL', KEYS[index])
  end
end
counters[0] = pack('<dd', number, seq + line_count) .. cmsgpack.pack(refusals)
local reply = table.concat(counters, '', 0, counter_count)
call('SET', KEYS[4], reply, 'EX', '600')
return reply
