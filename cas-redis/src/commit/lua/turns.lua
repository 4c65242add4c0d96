-- The rules for turns, which `cas_core::store::Commit::judge` also has. `turns` maps keys to the
-- text of their turns. The function that this gives makes one commit's claims and releases, and
-- gives its note if it is held back.
local function turn_keeper(items, turns)
  -- How long, in milliseconds, the next in line keeps its place without asking again.
  local PLACE_KEPT = 100

  local now
  local function clock()
    if not now then
      local time = call('TIME')
      now = time[1] * 1000 + math.floor(time[2] / 1000)
    end
    return now
  end

  -- Holder, held until, next in line, next until, and since when the next has waited.
  local function parse_turn(text)
    local a, b, c, d, e = string.match(text or '', '^(%d+) (%d+) (%d+) (%d+) (%d+)$')
    if not a then return 0, 0, 0, 0, 0 end
    return a + 0, b + 0, c + 0, d + 0, e + 0
  end

  -- Whether a step is a claim that no longer wait is ahead of.
  local function has_room(key, options)
    local _, _, next_id, next_until, next_since = parse_turn(turns[key])
    return next_until <= clock() or next_id == options.turn or now - options.claim[2] < next_since
  end

  -- Whether a step must wait. Only a claim yields to the next in line, and only a new claim.
  local function must_wait(key, sets_fields, options)
    if not (sets_fields or options.ttl or options.delete or options.claim) then return false end
    local holder, held_until = parse_turn(turns[key])
    if held_until > clock() then return holder ~= options.turn end
    return options.claim and not has_room(key, options)
  end

  -- Takes a turn, joins or leaves the line for it, or ends it.
  local function move_turn(key, options, held, is_next)
    local holder, held_until, next_id, next_until, next_since = parse_turn(turns[key])
    local id, claim = options.turn, options.claim
    if claim and not held then
      holder, held_until = id, clock() + claim[1]
    elseif not claim and holder == id then
      held_until = 0
    elseif not is_next and next_id ~= id then
      return
    end
    if held and is_next then
      next_id, next_until, next_since = id, clock() + PLACE_KEPT, now - claim[2]
    elseif next_id == id then
      next_until = 0
    end
    local left = math.max(held_until, next_until) - clock()
    if left <= 0 then
      turns[key] = nil
      call('HDEL', turns_key, key)
      return
    end
    turns[key] = string.format('%d %d %d %d %d', holder, held_until, next_id, next_until, next_since)
    call('HSET', turns_key, key, turns[key])
    if call('PTTL', turns_key) < left then call('PEXPIRE', turns_key, string.format('%d', left)) end
    -- Clears away, one at a time, the turns of processes that died.
    local other = call('HRANDFIELD', turns_key, 1, 'WITHVALUES')
    local _, other_held_until, _, other_next_until = parse_turn(other[2])
    if other[1] and math.max(other_held_until, other_next_until) <= now then
      call('HDEL', turns_key, other[1])
    end
  end

  return function(first, last, at)
    local held, options = false, {}
    for i = first, last do
      options[i] = items[at + 2] or {}
      held = held or turns[KEYS[i]] and must_wait(KEYS[i], items[at] > at + 2, options[i])
      at = items[at] + 1
    end
    if not (options[first].claim or options[first].release) then return held and HELD, 0 end
    -- A claim that kept its place on some keys while behind on others could deadlock.
    local is_next = held
    for i = first, last do is_next = is_next and has_room(KEYS[i], options[i]) end
    for i = first, last do move_turn(KEYS[i], options[i], held, is_next) end
    return held and HELD, is_next and 1 or 0
  end
end
