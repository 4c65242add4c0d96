-- Claims and releases turns, by the rules of `TurnRequest::judge`. It follows receipt.lua and
-- turns.lua.
--
-- Requests  a list of {keys, id, length, waited}. `keys` is how many of KEYS are the request's, and a
--           release has no `length`. Times are in milliseconds.

local REFUSED = 3 -- then 1 if the claim is next in line, and the first holder of any of its keys or 0

-- How long the next in line keeps its place without asking again.
local PLACE_KEPT = 100

-- Gives whether the claim was granted, and if not, whether it is next in line and who is in its way.
local function claim(turns, request, first, last)
  local id, now = request.id, turns.now
  local since = math.max(now - request.waited, 0)
  local may_take, is_next, first_holder = true, true, nil
  for place = first, last do
    local turn, holder = turns.get(KEYS[place]), turns.holder(KEYS[place])
    local is_first = turn.next_until <= now or turn.next == id or since < turn.next_since
    -- The holder may extend its turn whoever waits. A free turn goes to the longest wait.
    may_take = may_take and (holder == id or not holder and is_first)
    -- A claim that kept its place on some keys while behind on others could deadlock.
    is_next = is_next and is_first
    first_holder = first_holder or holder
  end
  for place = first, last do
    local turn = turns.get(KEYS[place])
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

return once(function(requests)
  local turns, notes, first = read_turns(), {}, 1
  for index, request in ipairs(requests) do
    local last = first + request.keys - 1
    if request.length then
      local is_granted, is_next, holder = claim(turns, request, first, last)
      if not is_granted then
        notes[#notes + 1] = { index, REFUSED, is_next and 1 or 0, holder or 0 }
      end
    else
      for place = first, last do turns.release(KEYS[place], request.id) end
    end
    first = last + 1
  end
  return notes[1] and notes, false
end)
