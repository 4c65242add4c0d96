-- The effects that are more than an append. steps.lua follows this, and describes steps.
--
-- Each is a step with no fields. If it has a helper key, the step after it only declares that.
--
-- Options   take     'pending', 'entry' or 'delayed'. The helper key is the guard.
--           group    the group, for what is pending
--           delay    milliseconds. The key is a schedule, and the helper key its bell.
--           bell     how long to keep the bell
--           lapse    milliseconds. The key is a list of records that lapse. There is no helper key.
--           item     the id of the entry, the member of the schedule, or the key of the record

-- The time of this call, and the list that it has last been shown to be able to write.
local now, tried_list

-- Gives visitors of the steps of one commit.
local function effect_runner()
  local effects, taken = {}, {}

  local function is_there(key, options)
    local item = options.item
    if options.take == 'delayed' then return call('ZSCORE', key, item) end
    if options.take == 'entry' then return call('XRANGE', key, item, item)[1] end
    -- Kvrocks leaves out the id at the end of a range.
    local first = call('XPENDING', key, options.group, item, '+', 1)[1]
    return first and first[1] == item
  end

  local function remove(key, options, item)
    if options.take == 'pending' then return call('XACK', key, options.group, item) end
    return call(options.take == 'entry' and 'XDEL' or 'ZREM', key, item)
  end

  -- The clock is rounded down, and no message may be early.
  local function due(delay)
    now = now or clock() or error({ err = 'ERR the clock cannot be read' })
    return string.format('%d', now + delay + 1)
  end

  function effects.check(place, options)
    if options.lapse then return end
    local guard = KEYS[place + 1]
    if options.take and (taken[guard] or not is_there(KEYS[place], options)) then
      error({ err = 'TAKEN ' })
    end
    taken[guard] = true
  end

  -- Makes the writes that harm nothing, so that a command that is denied fails before any that does.
  function effects.rehearse(place, _, options)
    local key, bell = KEYS[place], KEYS[place + 1]
    if options.take then
      remove(key, options, '0-0')
    elseif options.delay then
      call('ZADD', key, 'XX', 0, '')
      if call('ZCOUNT', key, '-inf', due(options.delay)) == 0 then
        call('XADD', bell, 'MAXLEN', 1, '*', 'ring', '')
        call('PEXPIRE', bell, options.bell)
      end
    elseif options.lapse and key ~= tried_list then
      call('ZADD', key, 'XX', due(0), '')
      tried_list = key
    end
  end

  function effects.apply(place, _, options)
    local key, guard = KEYS[place], KEYS[place + 1]
    if options.take then
      remove(key, options, options.item)
      call('SET', guard, '')
      call('DEL', guard)
    elseif options.item then
      call('ZADD', key, due(options.delay or options.lapse), options.item)
    end
  end

  return effects
end

