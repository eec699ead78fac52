import gdb


def send_packet(connection: object, packet: str) -> bool:
    """Sends a packet, and returns whether warpstub is at the other end and has accepted it."""
    try:
        return isinstance(connection, gdb.RemoteTargetConnection) and connection.send_packet(packet) == b"OK"
    except (gdb.error, RuntimeError):
        return False
