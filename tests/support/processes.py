"""Looking at the processes of a loader."""

import contextlib
import os
import subprocess

import psutil

from support.loading import python_command, wait_until


def family(pid):
    """A process and all its descendants."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def workers(loader_pid, count=1):
    """The decode workers, once there are `count` of them."""

    def found():
        fork_servers = psutil.Process(loader_pid).children()
        return [worker for fork_server in fork_servers for worker in fork_server.children()]

    wait_until(lambda: len(found()) >= count)
    return found()


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(processes):
    wait_until(lambda: not any(map(is_running, processes)))


def shared_memory():
    """This process's mappings of gpuload's shared memory."""
    with open(f"/proc/{os.getpid()}/maps") as maps:
        return [line for line in maps if "memfd:gpuload" in line]


@contextlib.contextmanager
def script(code, *arguments, **options):
    """A running Python script with pipes, which is killed at the end of the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_command(code, *arguments), **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()
