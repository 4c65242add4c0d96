-- Changes an entity's index entries, by the rules of `Commit::objection`. steps.lua follows this.
--
-- Reindex   a list, which is the `reindex` option of a step:
local SITE = 1 -- the place of the status key. Entries, owners, expiries and claims follow it.
local OWNER_AT = 2 -- where the owner begins in the entity's key
local ENTRIES = 3 -- all that the entity is to have, each after its length in two bytes
local NEEDS_OPEN = 4
local RETIMES = 5 -- whether its expiry is to be noted afresh
local STALE = 6 -- entries that it may have besides those noted, in the same form
local CLAIMS = 7 -- and from here on, for each claim: {entry, status field, lowest rival, beyond them}

-- How far those keys come after the status.
local SORTED = 1
local OWNERS = 2
local EXPIRIES = 3
local GUARD = 4

-- After these come the places of the commit's first key and of the step's, and then an entry.
local NOT_OPEN = 11
local NOT_BUILT = 12
local VALUE_TAKEN = 13

-- The functions that this gives take a step's reindex. Each commit's are all read before any is
-- judged, and all judged before any is written.
local function indexer(statuses)
  local SENTINEL = '\255'
  local this, is_tried, has_claimed, now = {}, {}, {}, nil

  local function add_to(set, entries)
    local at = 1
    while at < #entries do
      local high, low = string.byte(entries, at, at + 1)
      local after = at + 2 + 256 * high + low
      set[string.sub(entries, at + 2, after - 1)], at = true, after
    end
    return set
  end

  -- `ttl` is the step's. `ours` collects the entries that the commit's own entities have or get.
  function this.read(reindex, key, ttl, ours)
    local owner, entries = string.sub(key, reindex[OWNER_AT]), reindex[ENTRIES]
    local noted = call('HGET', KEYS[reindex[SITE] + OWNERS], owner) or ''
    reindex.owner, reindex.noted = owner, noted
    if ours then add_to(add_to(ours, noted), entries) end
    reindex.notes_expiry = reindex[RETIMES] or noted == '' or entries == ''
    local left = reindex.notes_expiry and entries ~= '' and (ttl or call('PTTL', key))
    if left and left >= 0 then
      now = now or clock() or error({ err = "NOPERM the script cannot run the 'time' command" })
      reindex.expires = string.format('%d', now + left)
    end
  end

  -- Gives an objection and its entry, if there is one. A commit has `steps` entities at most.
  function this.judge(reindex, ours, steps)
    local site = reindex[SITE]
    local status = statuses[site] or {}
    if reindex[NEEDS_OPEN] and not status.open then return NOT_OPEN, '' end
    if not reindex[CLAIMS] then return end
    local status_owner = string.sub(KEYS[site], reindex[OWNER_AT])
    local is_intact = call('ZSCORE', KEYS[site + SORTED], SENTINEL) and call('HGET', KEYS[site + OWNERS], status_owner)
    for i = CLAIMS, #reindex do
      local entry, field = unpack(reindex[i])
      if not is_intact or status[field] ~= 'built' then return NOT_BUILT, entry end
    end
    for i = CLAIMS, #reindex do
      local _, _, from, to = unpack(reindex[i])
      local rivals = call('ZRANGE', KEYS[site + SORTED], from, to, 'BYLEX', 'LIMIT', 0, steps + 1)
      for _, rival in ipairs(rivals) do
        if not ours[rival] then return VALUE_TAKEN, rival end
      end
    end
  end

  function this.grows(reindex) return reindex[ENTRIES] ~= '' and reindex[ENTRIES] ~= reindex.noted end

  -- Two writes that change nothing fail here, and not halfway through a commit, if a key has another
  -- type or the user may not run them. A full server allows the second after the first.
  function this.try_out(reindex)
    local site = reindex[SITE]
    if is_tried[site] then return end
    call('ZREM', KEYS[site + EXPIRIES], '')
    call('ZADD', KEYS[site + SORTED], 'XX', '0', '')
    is_tried[site] = true
  end

  function this.write(reindex)
    local site, owner, entries = reindex[SITE], reindex.owner, reindex[ENTRIES]
    if reindex[CLAIMS] and not has_claimed[site] then
      -- This aborts the claims that are under way in WATCH mode.
      call('SET', KEYS[site + GUARD], '')
      has_claimed[site] = call('DEL', KEYS[site + GUARD])
    end
    local sorted, kept = KEYS[site + SORTED], add_to({}, entries)
    -- Add before removing: a key that vanishes for a moment in a migrating slot is lost.
    for entry in pairs(kept) do call('ZADD', sorted, '0', entry) end
    for entry in pairs(add_to(add_to({}, reindex.noted), reindex[STALE])) do
      if not kept[entry] then call('ZREM', sorted, entry) end
    end
    if entries == '' then
      call('HDEL', KEYS[site + OWNERS], owner)
    elseif entries ~= reindex.noted then
      call('HSET', KEYS[site + OWNERS], owner, entries)
    end
    if reindex.expires then
      call('ZADD', KEYS[site + EXPIRIES], reindex.expires, owner)
    elseif reindex.notes_expiry then
      call('ZREM', KEYS[site + EXPIRIES], owner)
    end
  end

  return this
end

