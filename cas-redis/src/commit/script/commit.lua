-- Applies independent commits, each all or nothing, by the rules of `Commit::judge`. It follows
-- receipt.lua, turns.lua, checks.lua, writes.lua, steps.lua and swaps.lua.

local function run_commits(items, layouts, extras)
  local turns, failed = survey()
  local index, first, at, notes, any_written, run_any = 1, 1, 1
  local most_items = CHUNK
  -- The place of the last key that `swap_strings` has been through, and those that it has left alone.
  local swapped_until, unswapped = 0
  while first <= key_count do
    local key, last, to, options = KEYS[first], first, items[at + LAST], items[at + OPTIONS]
    local layout_place, note, is_done = items[at + LAYOUT]
    if layout_place == SWAP then
      if first > swapped_until and not full then
        local count, wrote
        count, wrote, unswapped = swap_strings(items, index, first, at, turns, failed)
        swapped_until, any_written = first + count - 1, any_written or wrote
        if not unswapped then index, last, to = index + count - 1, swapped_until, at + SWAP_ITEMS * count - 1 end
      end
      is_done = first <= swapped_until and not (unswapped and unswapped[first])
    -- Most commits of a hash are this: one key, just as it was expected, and a few fields to set.
    elseif not options and to - at < most_items and not (turns and turns.texts[key])
      and not (failed and failed[index]) then
      local layout, from = layouts[layout_place]
      if layout then
        local stored = try('HGETALL', key)
        local differing = stored.err or difference(stored, layout, items, at + VALUES)
        if not differing then
          from = at + VALUES + layout.size + 1
        elseif not stored.err then
          found[first] = stored
          if differing == '_version' then is_done, note = true, { index, CONFLICT, first, first } end
        end
      elseif layout_place == VERSION_ALONE and try('HMGET', key, '_version')[1] == items[at + VALUES + 1] then
        from = at + VALUES + 2
      end
      if from and from ~= to then
        local added = from > to and 0 or try('HSET', key, unpack(items, from, to))
        -- Most add no field, which is quicker to ask than the type.
        is_done = added == 0 or type(added) == 'number'
        any_written = any_written or is_done and from <= to
      end
    end
    if not is_done then
      for _ = 1, options and options.more or 0 do last, to = last + 1, items[to + 1 + LAST] end
      run_any = run_any or commit_runner(items, layouts, extras, turns)
      local wrote
      note, wrote = run_any(index, first, last, at, failed and failed[index])
      any_written = any_written or wrote
      -- Once a delete has run, a full server accepts HSET. So later commits take the general path,
      -- which refuses growth.
      if full then most_items = 0 end
    end
    if note then
      notes = notes or {}
      notes[#notes + 1] = note
    end
    index, first, at = index + 1, last + 1, to + 1
  end
  return notes, any_written
end

-- A reply has room for the records of this many commits whatever their size, and for so many bytes.
local FEW_COMMITS = 8
local REPLY_BYTES = 33554432 -- 32 MiB

local function add_records(reply, notes)
  local room = #notes > FEW_COMMITS and REPLY_BYTES
  for _, note in ipairs(notes) do
    local _, code, first, last = unpack(note)
    if code == CONFLICT and room and room < 0 then
      reply[#reply + 1] = false
    elseif code == CONFLICT or code == DRIFTED then
      for place = first, last do
        local record = found[place] or record_at(KEYS[place])
        reply[#reply + 1] = record
        if room and type(record) == 'string' then
          room = room - #record
        else
          for i = 2, room and #record or 0, 2 do room = room - #record[i] end
        end
      end
    end
  end
end

return once(run_commits, add_records)
