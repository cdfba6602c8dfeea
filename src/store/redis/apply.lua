#!lua
-- Applies a group of batches, each whole or not at all. `ledger/batch.rs` is the same machine in Rust.
-- KEYS: the state hash, the holds hash, the journal stream, this writer's last reply, then the expiring keys.
-- ARGV: the group's number, its deadline, the trusted epoch, the archive's cursor, and the group as MessagePack.
local number, deadline_ms, epoch, cursor = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local state_names, hold_names, batches = cmsgpack.unpack(ARGV[5])
local call, tonumber, format, find, sub = redis.call, tonumber, string.format, string.find, string.sub
local COUNTER_MAX = 9007199254740991
local ABSENT, PRESENT, EQUALS, COVERS, BACKLOG, ADD, PUT, DELETE = 1, 2, 3, 4, 5, 6, 7, 8

-- A slot is a key's place in `values`: three counters of the store's own, state, then holds, then expiring keys.
local values = call('HMGET', KEYS[1], unpack(state_names))
local seq, archived = tonumber(values[2]), tonumber(values[3])
if values[1] ~= epoch or seq < cursor then return redis.error_reply('UNTRUSTED') end

-- A writer sends one group at a time, so its last reply is all that a resend needs, and anything older is late.
local last = call('GET', KEYS[4])
if last then
  local _, last_number = cmsgpack.unpack_one(last)
  if last_number == number then return last end
  if last_number > number then return redis.error_reply('LATE') end
end
local time = call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
if now_ms > deadline_ms then return redis.error_reply('LATE') end

local last_state, last_hold = #state_names, #state_names + #hold_names
local function load(first, found)
  for index = 1, #found do values[first + index] = found[index] end
end
if last_hold > last_state then load(last_state, call('HMGET', KEYS[2], unpack(hold_names))) end
if #KEYS > 4 then load(last_hold, call('MGET', unpack(KEYS, 5))) end
local stored = { unpack(values) }

-- A counter stays a Lua number until the end, with its window beside it.
local windows, expiries = {}, {}
local function count_of(slot)
  local value = values[slot]
  local count = tonumber(value)
  if count then return count, windows[slot] or 0 end
  if not value then return 0, 0 end
  local colon = find(value, ':', 1, true)
  return tonumber(sub(value, colon + 1)), tonumber(sub(value, 1, colon - 1))
end
local function text_of(slot)
  local value, window = values[slot], windows[slot]
  if type(value) ~= 'number' then return value end
  if window == 0 then return format('%d', value) end
  return format('%d:%d', window, value)
end

local results, lines, line_count, undo = {}, {}, 0, {}
for index = 1, #batches do
  local ops, yields, yield_count, undo_count, lines_before = batches[index], {}, 0, 0, line_count
  local at, op, passed, slot = 1, -1, true, 0
  local size = #ops
  while passed and at <= size do
    local code, writes, value, window, expiry = ops[at], false, false, nil, nil
    op, slot = op + 1, ops[at + 1]
    if code == ADD then
      local count, stored_window = count_of(slot)
      local max = ops[at + 4] or COUNTER_MAX
      window, expiry = ops[at + 5], ops[at + 6]
      value = (stored_window == window and count or 0) + ops[at + 2]
      if stored_window > window then
        passed = max == COUNTER_MAX
      else
        passed = value <= max and value >= (ops[at + 3] or -COUNTER_MAX)
        writes = passed
      end
      yield_count = yield_count + 1
      yields[yield_count], at = value, at + 7
    elseif code == ABSENT then
      passed, at = not values[slot], at + 2
    elseif code == PRESENT then
      passed, at = values[slot] ~= false, at + 2
    elseif code == EQUALS then
      passed, at = text_of(slot) == ops[at + 2], at + 3
    elseif code == COVERS then
      local spare = count_of(slot) - count_of(ops[at + 2])
      yield_count = yield_count + 1
      yields[yield_count], passed, at = spare, spare >= 0, at + 3
    elseif code == PUT then
      writes, value, expiry, at = true, ops[at + 2], ops[at + 3], at + 4
    elseif code == DELETE then
      writes, at = true, at + 2
    elseif code == BACKLOG then
      passed, slot, at = seq + line_count - archived < slot, 0, at + 2
    else
      line_count = line_count + 1
      lines[line_count], at = slot, at + 2
    end
    if writes then
      undo[undo_count + 1], undo[undo_count + 2] = slot, values[slot]
      undo[undo_count + 3], undo[undo_count + 4] = windows[slot] or false, expiries[slot] or false
      undo_count = undo_count + 4
      values[slot], windows[slot] = value, window
      if slot > last_hold then expiries[slot] = expiry end
    end
  end
  if passed then
    results[index] = { -1, yields, '' }
  else
    results[index] = { op, {}, slot > 0 and text_of(slot) or '' }
    for back = undo_count - 3, 1, -4 do
      local undone = undo[back]
      values[undone], windows[undone], expiries[undone] = undo[back + 1], undo[back + 2] or nil, undo[back + 3] or nil
    end
    line_count = lines_before
  end
end

-- Nothing above wrote, so a failure there left no trace. Below, only an ACL or the journal could refuse a write.
local may = redis.acl_check_cmd
if not (may('HSET', KEYS[1], '', '') and may('HDEL', KEYS[1], '') and may('SET', KEYS[4], '') and may('DEL', KEYS[4])) then
  return redis.error_reply('NOPERM the user needs HSET, HDEL, SET and DEL')
end
if line_count > 0 then
  values[2] = format('%d', seq + line_count)
  call('XADD', KEYS[3], values[2] .. '-0', 'lines', table.concat(lines, '\n', 1, line_count))
end
local function save_hash(key, names, first)
  local puts, put_count, deletes = {}, 0, {}
  for index = 1, #names do
    local slot = first + index
    if values[slot] ~= stored[slot] then
      local text = text_of(slot)
      if not text then
        deletes[#deletes + 1] = names[index]
      elseif text ~= stored[slot] then
        puts[put_count + 1], puts[put_count + 2], put_count = names[index], text, put_count + 2
      end
    end
  end
  if put_count > 0 then call('HSET', key, unpack(puts)) end
  if #deletes > 0 then call('HDEL', key, unpack(deletes)) end
end
save_hash(KEYS[1], state_names, 0)
save_hash(KEYS[2], hold_names, last_state)
for index = 5, #KEYS do
  local slot = last_hold + index - 4
  if expiries[slot] then
    call('SET', KEYS[index], text_of(slot), 'PXAT', format('%d', expiries[slot]))
  elseif stored[slot] and not values[slot] then
    call('DEL', KEYS[index])
  end
end
local reply = cmsgpack.pack(number, results)
call('SET', KEYS[4], reply, 'EX', 600)
return reply
