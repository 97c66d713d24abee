"""Run a server that cannot bind to loopback alone in a network of its own, with relays to and from ours.

isolated.py FOLDER PORTS_IN PORTS_OUT COMMAND...
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress


def pump(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    for end in (source, target):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def relay(listen, connect):
    def opened(address):
        end = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if end.family == socket.AF_INET:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return end

    def serve():
        while True:
            near, far = server.accept()[0], opened(connect)
            with suppress(OSError):
                far.connect(connect)
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends, daemon=True).start()

    (server := opened(listen)).bind(listen)
    server.listen()
    threading.Thread(target=serve, daemon=True).start()


if __name__ == "__main__":
    folder, inward, outward, *command = sys.argv[1:]
    if inside := os.fork() == 0:
        os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if os.geteuid() else 0))
        fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
    for ports, listens in ((inward, not inside), (outward, inside)):
        for port in ports.split(","):
            ends = (("127.0.0.1", int(port)), f"{folder}/{os.getpgrp()}-{port}")
            relay(*(ends if listens else ends[::-1]))
    sys.exit(subprocess.call(command) if inside else os.wait()[1])
