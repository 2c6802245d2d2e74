"""The official Python SDK as a contender. src/client.rs describes the line protocol."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from deepseek_harness import DeepSeekHarness


def say(**line):
    os.write(sys.stdout.fileno(), f"{json.dumps(line)}\n".encode())


def answer(harness, prompt):
    try:
        result = harness.run(prompt)
        say(type="result", id=prompt, text=result.final_response, events=len(result.events))
    except Exception as error:
        say(type="error", error=repr(error))


say(type="loaded")
sys.stdin.readline()
paths = {"dsh_bin": os.environ["DSH_RUNTIME_BIN"], "dsh_home": os.environ["DSH_HOME"]}
with DeepSeekHarness(model="deepseek-flash", **paths) as harness, ThreadPoolExecutor(64) as threads:
    harness.start()
    say(type="started")
    for line in sys.stdin:
        threads.submit(answer, harness, line.strip())
