"""Makes this Python a worker: it loads the `kernelproof` command, and runs the script that the worker gives it."""

import ctypes
import json
import sys

version, command = sys.argv.pop(), sys.argv.pop()
host_worker = ctypes.CDLL(command, ctypes.RTLD_GLOBAL).kernelproof_host_worker
host_worker.restype = ctypes.c_char_p
answer = host_worker(version.encode())
if answer is None:
    sys.exit(f"{command} cannot serve kernelproof {version}; install that version of the command")
script, setup = json.loads(answer)
sys.argv.append(setup)
exec(script)  # noqa: S102
