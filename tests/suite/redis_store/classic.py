"""Another service, which shares hashes with the library through redis-py.

Adds 1 to `python` in each given key, over and over, until its input closes. Then it prints how
often it did.
"""

import json
import random
import sys
import threading
import time

import redis

CLASSIC = """
if (redis.call('HGET', KEYS[1], 'version') or '0') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'value', ARGV[2])
redis.call('HINCRBY', KEYS[1], 'version', 1)
return 1
"""

url, *keys = sys.argv[1:]
client = redis.Redis.from_url(url, socket_timeout=60)
swap = client.register_script(CLASSIC)


def add_one(key):
    while True:
        value, version = client.hmget(key, "value", "version")
        tally = json.loads(value) if value else {"id": int(key.split(":")[1]), "rust": 0, "python": 0}
        tally["python"] += 1
        if swap(keys=[key], args=[version or 0, json.dumps(tally)]):
            return


listener = threading.Thread(target=sys.stdin.read, daemon=True)
listener.start()
rounds = 0
while listener.is_alive():
    for key in keys:
        add_one(key)
    rounds += 1
    # This writer knows nothing of turns, so without a pause it could starve the library.
    time.sleep(random.uniform(0, 0.02))
print(rounds)
