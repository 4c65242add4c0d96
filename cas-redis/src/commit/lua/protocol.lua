-- Applies independent commits, each all or nothing, and notes their outcomes in a receipt.
--
-- The script is this file and main.lua. steps.lua and turns.lua stand where `@include` names them,
-- so that only a request that needs their functions pays for making them.
--
-- KEYS     the key of each step, then the receipt, then the slot's turns
-- ARGV[1]  the stamp that the receipt must begin with, or '' if it is not known
-- ARGV[2]  this request's stamp
-- ARGV[3]  how long to keep the receipt, in milliseconds
-- ARGV[4]  MessagePack: the items of every step in one list, since a table for each would cost the
--          server a fifth more. A step that begins at `at` has:
--          at       the place of its last item
--          at + 1   the version that must be stored, or false
--          at + 2   its options, or false
--          at + 3   and on: field, value, ... to set
--
-- Options  more     how many of the following steps belong to the same commit
--          absent   the key must not exist
--          same     {field, value, ...} must be stored; with `count`, there are no other fields
--          remove   fields to remove; with `replace`, every field that the step does not set
--          ttl      milliseconds, or -1 for no expiry
--          delete   remove the key
--          append   the key is a stream, and the fields are an entry
--          add      see `add` in steps.lua
--          turn     the turn that the step is under, or that it takes (`claim`) or ends (`release`)
--
-- Replies  a stamp, if the receipt has neither ARGV[1] nor ARGV[2]. Nothing was done.
--          0, if every commit simply succeeded.
--          {notes, record, ...} otherwise. `notes` is MessagePack, {step, code, a, b, c, ...}, for the
--          first step of each other commit. The records are those of the commits in conflict.
--          A repeated request gets the same notes.

local CONFLICT = 1 -- a: the commit's last step
local HELD = 2 -- a: 1 if its claim is next in line
local ADDED = 3 -- a: the value before, b: the version number before, c: the nonce
local DECLINED = 4
local FAILED = 5 -- a: the step at fault, c: the error. Nothing was written.
local BROKEN = 6 -- the same, after a write

-- `unpack` fails, or worse, at some 8,000 values.
local CHUNK = 1000

local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall
local step_count = #KEYS - 2
local receipt, turns_key = KEYS[step_count + 1], KEYS[step_count + 2]
