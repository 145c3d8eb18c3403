"""Python loads this into each framework's process. It ends one that looks up or dials anything but loopback."""

import os
import sys


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"left loopback for {host}", file=sys.stderr, flush=True)
        os._exit(1)  # telemetry would swallow an exception


sys.addaudithook(stay_on_loopback)
