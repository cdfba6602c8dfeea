"""Loopback ports that nothing else can take."""

import socket
import sys

LOOPBACK = "127.0.0.1"

_reservations: list[socket.socket] = []


def reserve_port() -> int:
    """Returns a port that stays ours for the whole run, even while its server restarts.

    Linux never hands out a bound port, yet lets a server with SO_REUSEADDR listen on it
    as long as the first socket does not. Other systems get a port that was free just now.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    port: int = holder.getsockname()[1]
    if sys.platform == "linux":
        _reservations.append(holder)
    else:
        holder.close()
    return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
