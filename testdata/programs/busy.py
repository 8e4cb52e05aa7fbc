# Keeps the interpreter busy, in Python and through C, at several depths. Usage: busy.py CPU_SECONDS
import ast
import json
import re
import sys
import time


def nested(depth, source):
    if depth:
        return list(map(lambda _: nested(depth - 1, source), [0]))
    tree = ast.parse(source)
    words = sorted(re.findall(r"\w+", ast.dump(tree)), key=len)
    return json.loads(json.dumps({word: len(word) for word in words}))


with open(json.decoder.__file__) as f:
    text = f.read()
rounds = 0
while time.process_time() < float(sys.argv[1]):
    rounds += 1
    nested(rounds % 20, text)
