"""Run a command, and note its time and peak memory: launcher.py NOTE OPEN_FILES COMMAND...

A new process inherits its parent's peak, so the parent has to be as small as this one. The peak
that `wait4` reports is that of the largest process in the command's tree.
"""

import os
import resource
import sys
import time

note, open_files, *command = sys.argv[1:]
if limit := int(open_files):
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
with open(note, "w") as file:
    print(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
