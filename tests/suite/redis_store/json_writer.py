"""Adds 1 to a member of a JSON string until its input is closed, then prints how often it did.

With "watch" it guards its GET and SET. With "blind" it does not, and after each SET it checks that its
own previous one is still there.
"""

import json
import select
import sys

import redis

url, key, style = sys.argv[1:]
client = redis.Redis.from_url(url)
count = 0


def add_one(source):
    tally = json.loads(source.get(key))
    assert set(tally) == {"rust", "python", "note"}, "a member was added or lost"
    assert tally["python"] == count, "a write was lost"
    if style == "watch":
        source.multi()
    source.set(key, json.dumps({**tally, "python": count + 1}, indent=2), keepttl=True)


while not select.select([sys.stdin], [], [], 0.002)[0]:
    if style == "watch":
        client.transaction(add_one, key)
    else:
        add_one(client)
    count += 1
print(count)
