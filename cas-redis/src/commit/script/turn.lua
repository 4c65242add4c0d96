-- Claims and releases turns, by the rules of `TurnRequest::judge`. It follows receipt.lua and
-- turns.lua.
--
-- Requests  a list of {keys, id, length, waited, ticket, wants_records}. `keys` is how many of KEYS are
--           the request's, and a release has no `length`. Times are in milliseconds.

local REFUSED = 3 -- then 1 if the claim is next, the first holder of its keys or 0, its ticket, and how many are ahead
local GRANTED = 4 -- then how many are behind, and the places of the first and last keys whose records are in the reply

-- How long the next in line keeps its place without asking again.
local PLACE_KEPT = 100
-- How long a line is kept after it last moved.
local LINE_KEPT = 2000
-- A line moves on by up to so many tickets for each turn, or by more if it is far behind.
local LEAST_STEP = 4

-- Gives whether the claim was granted, and if not, whether it is next in line and who is in its way.
local function claim(turns, request, first, last)
  local id, now = request.id, turns.now
  local since = math.max(now - request.waited, 0)
  local may_take, is_next, first_holder, own = true, true, nil, {}
  for place = first, last do
    local turn = turns.get(KEYS[place])
    local holder = turn.held_until > now and turn.holder
    local is_first = turn.next_until <= now or turn.next == id or since < turn.next_since
    -- The holder may extend its turn whoever waits. A free turn goes to the longest wait.
    may_take = may_take and (holder == id or not holder and is_first)
    -- A claim that kept its place on some keys while behind on others could deadlock.
    is_next = is_next and is_first
    first_holder, own[place] = first_holder or holder, turn
  end
  for place = first, last do
    local turn = own[place]
    if may_take then turn.holder, turn.held_until = id, now + request.length end
    if may_take or not is_next then
      if turn.next == id then turn.next_until = 0 end
    elseif turn.next ~= id or turn.next_until < now + PLACE_KEPT / 2 then
      turn.next, turn.next_until, turn.next_since = id, now + PLACE_KEPT, since
    end
    turns.save(KEYS[place], turn)
  end
  return may_take, is_next, first_holder
end

-- Serves `ticket` in the line of `key`, or has it join. Gives the ticket, the last one that was issued,
-- and how far the line has been served.
local function move_line(turns, key, ticket, is_served)
  local name = '_cas:line:' .. key
  turns.texts[name] = call('HMGET', turns_key, name)[1] or nil
  local stored, issued, served, kept_until = turns.get(name), 0, 0, nil
  if stored.held_until > turns.now then issued, served = stored.next, stored.holder end
  if is_served and ticket > served and ticket <= issued then
    local gap = ticket - served
    served = served + math.min(gap, math.max(LEAST_STEP, math.floor(gap / 16)))
    kept_until = served < issued and turns.now + LINE_KEPT or 0
  elseif not is_served and (ticket == 0 or ticket > issued) then
    issued, ticket, kept_until = issued + 1, issued + 1, turns.now + LINE_KEPT
  end
  if kept_until then
    turns.save(name, { holder = served, held_until = kept_until, next = issued, next_until = 0, next_since = 0 })
  end
  return ticket, issued, served
end

local function run_requests(requests)
  local turns, notes, first = read_turns(), {}, 1
  for index, request in ipairs(requests) do
    local last = first + request.keys - 1
    if request.length then
      local is_granted, is_next, holder = claim(turns, request, first, last)
      local ticket, issued, served = move_line(turns, KEYS[first], request.ticket, is_granted)
      notes[#notes + 1] = is_granted
        and { index, GRANTED, math.max(issued - served, 0), first, request.wants_records and last or 0 }
        or { index, REFUSED, is_next and 1 or 0, holder or 0, ticket, math.max(ticket - served - 1, 0) }
    else
      for place = first, last do turns.release(KEYS[place], request.id) end
    end
    first = last + 1
  end
  return notes[1] and notes, false
end

return once(run_requests, function(reply, notes)
  for _, note in ipairs(notes) do
    local _, code, _, first, last = unpack(note)
    for place = first, code == GRANTED and last or -1 do reply[#reply + 1] = record_at(KEYS[place]) end
  end
end)
