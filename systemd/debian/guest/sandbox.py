"""Checks that each of these is `allowed`, or that each is `refused`. In a container systemd may skip an option."""

import mmap
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path

ACTIONS: dict[str, Callable[[], object]] = {
    "ProtectSystem": lambda: Path("/srv/open/file").touch(),
    "ProtectHome": lambda: os.listdir("/home"),
    "PrivateTmp": lambda: os.stat("/tmp/marker"),
    "PrivateDevices": lambda: os.stat("/dev/marker"),
    "ProtectProc": lambda: os.stat("/proc/1/status"),
    "ProcSubset": lambda: os.stat("/proc/meminfo"),
    "MemoryDenyWriteExecute": lambda: mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC),
    "RestrictAddressFamilies": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW),
    "RestrictSUIDSGID": lambda: os.close(os.open(f"/tmp/mode-{os.getpid()}", os.O_CREAT, 0o2600)),
    "SystemCallFilter": lambda: os.sched_setaffinity(0, os.sched_getaffinity(0)),
}


def outcome(action: Callable[[], object]) -> str:
    try:
        action()
    except OSError:
        return "refused"
    return "allowed"


wrong = [option for option, action in ACTIONS.items() if outcome(action) != sys.argv[1]]
if wrong:
    sys.exit(f"not {sys.argv[1]}: {', '.join(wrong)}")
