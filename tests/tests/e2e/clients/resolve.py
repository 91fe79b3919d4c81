"""Prints a name's addresses, as c-ares finds them."""

import select
import socket
import sys

import pycares

channel = pycares.Channel()
channel.gethostbyname(sys.argv[1], socket.AF_INET, lambda found, error: print(found.addresses))
while any(sockets := channel.getsock()):
    readable, writable, _ = select.select(*sockets, [], channel.timeout())
    for ready in readable or [pycares.ARES_SOCKET_BAD]:
        channel.process_fd(ready, pycares.ARES_SOCKET_BAD)
    for ready in writable:
        channel.process_fd(pycares.ARES_SOCKET_BAD, ready)
