"""The limit of an export, one process a folder: create_files.py OUT FOLDERS FILES BYTES"""

import os
import sys


def fill(folder: str, files: int, data: bytes) -> None:
    os.mkdir(folder)
    parent = os.open(folder, os.O_RDONLY)
    for index in range(files):
        file = os.open(f"{index:07d}.bin", os.O_WRONLY | os.O_CREAT, 0o666, dir_fd=parent)
        os.write(file, data)
        os.close(file)


output, folders, files, size = sys.argv[1:]
for name in folders.split(","):
    if os.fork() == 0:
        fill(os.path.join(output, name), int(files), os.urandom(int(size)))
        os._exit(0)
statuses = [os.wait()[1] for _ in folders.split(",")]
sys.exit(any(statuses))
