"""Questions about processes that a test started."""

import psutil


def has_ended(process: psutil.Process) -> bool:
    """True for a zombie too: in a container, nothing may ever reap an orphan."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def listening_hosts(pid: int) -> set[str]:
    connections = psutil.Process(pid).net_connections()
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}
