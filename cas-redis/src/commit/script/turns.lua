-- Reads the turns of this call's keys, and gives the means to judge and change them. A turn is
-- {holder, held_until, next, next_until, next_since}, with times in the server's milliseconds.
local function read_turns()
  -- Without a clock every turn counts as over, which costs only fairness.
  local now = clock() or math.huge
  local turns = { now = now, texts = {} }
  for from = 1, key_count, CHUNK do
    local texts = call('HMGET', turns_key, unpack(KEYS, from, math.min(from + CHUNK - 1, key_count)))
    for i = 1, #texts do
      if texts[i] then turns.texts[KEYS[from + i - 1]] = texts[i] end
    end
  end

  local function parse(text)
    local holder, held_until, next_id, next_until, next_since =
      string.match(text or '', '^(%d+) (%d+) (%d+) (%d+) (%d+)$')
    if not holder then holder, held_until, next_id, next_until, next_since = 0, 0, 0, 0, 0 end
    return {
      holder = holder + 0, held_until = held_until + 0,
      next = next_id + 0, next_until = next_until + 0, next_since = next_since + 0,
    }
  end

  local function time_left(turn) return math.max(turn.held_until, turn.next_until) - now end

  function turns.get(key) return parse(turns.texts[key]) end

  function turns.holder(key)
    local turn = turns.texts[key] and turns.get(key)
    return turn and turn.held_until > now and turn.holder
  end

  function turns.save(key, turn)
    local left = time_left(turn)
    local text = left > 0 and string.format('%d %d %d %d %d',
      turn.holder, turn.held_until, turn.next, turn.next_until, turn.next_since) or nil
    if text == turns.texts[key] then return end
    turns.texts[key] = text
    if not text then return call('HDEL', turns_key, key) end
    call('HSET', turns_key, key, text)
    if call('PTTL', turns_key) < left then call('PEXPIRE', turns_key, string.format('%d', left)) end
    -- Clears away, one at a time, the turns of processes that died.
    local other = call('HRANDFIELD', turns_key, 1, 'WITHVALUES')
    if other[1] and time_left(parse(other[2])) <= 0 then call('HDEL', turns_key, other[1]) end
  end

  function turns.release(key, id)
    local turn = turns.get(key)
    if turn.holder == id then turn.held_until = 0 end
    if turn.next == id then turn.next_until = 0 end
    turns.save(key, turn)
  end

  return turns
end

