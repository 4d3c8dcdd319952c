"""Starting Python by a fork of an interpreter that has done its imports, in a tenth of the time.

`install` makes `subprocess.Popen` do that for `python -c`, `python -m gpuload` and a script, so it
serves loader processes too. The new process is the caller's own child, with the descriptors,
variables, folder, cores and limits that it would have had. A fresh interpreter still starts
wherever a fork could differ: for other start-up variables, and for code that uses `sys.modules`.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import multiprocessing
import os
import pickle
import re
import resource
import runpy
import signal
import socket
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

_ALWAYS = ("gpuload._server.main", "gpuload._cli", "cuda.bindings.driver", "psutil", "pytest")
_TORCH = ("torch", "torch._dynamo")  # Making an optimiser imports the second.
_READ_AT_START = re.compile(r"PYTHON|LD_|LC_|LANG")
_LIMITS = resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE, resource.RLIMIT_AS, resource.RLIMIT_CORE
_PR_SET_CHILD_SUBREAPER = 36
_MOST_BYTES = 200_000
_TESTS = str(Path(__file__).parents[1])

_spawn = subprocess.Popen._execute_child
_lock = threading.Lock()
_servers = {}  # a socket, by the modules that its server has imported
_owner = None  # the process that installed this; its forks spawn as usual
_start_up_variables = None
is_enabled = True


class Request(NamedTuple):
    arguments: list[str]  # those after "python"
    numbers: list[int]  # for the descriptors that come with it
    variables: dict[str, str]
    folder: str
    parent: int
    group: int
    new_session: bool
    cores: set[int]
    limits: dict[int, tuple[int, int]]


def install():
    global _owner, _start_up_variables
    _owner, _start_up_variables = os.getpid(), _read_at_start(os.environ)
    subprocess.Popen._execute_child = _fork_or_spawn


def stop_servers():
    while _servers:
        _servers.popitem()[1].close()


def _read_at_start(variables):
    read = {name: value for name, value in variables.items() if _READ_AT_START.match(name)}
    # Importing OpenCV adds a folder that does not exist.
    folders = read.pop("LD_LIBRARY_PATH", "").split(":")
    return read, list(filter(os.path.isdir, folders))


def _code_of(arguments):
    """The text that this command line runs, or None if it needs a fresh interpreter."""
    match arguments:
        case [sys.executable, "-c", code, *_]:
            return None if "sys.modules" in code else code
        case [sys.executable, "-m", "gpuload", *_]:
            return ""
        case [sys.executable, path, *_] if path.endswith(".py") and os.path.isabs(path):
            return _code_of([sys.executable, "-c", Path(path).read_text()])
    return None


def _fork_or_spawn(popen, *given):
    """Stands in for `Popen._execute_child`, whose arguments are the same from 3.11 to 3.14."""
    command, _, preexec_fn, _, kept, folder, variables = given[:7]
    pipes, new_session, group = given[10:16], given[-2], given[-1]
    arguments = list(map(os.fsdecode, command)) if isinstance(command, list | tuple) else []
    variables = os.environ if variables is None else variables
    variables = {name: os.fsdecode(value) for name, value in variables.items()}
    is_usual = not preexec_fn and _read_at_start(variables) == _start_up_variables
    if not (is_enabled and os.getpid() == _owner and is_usual):
        return _spawn(popen, *given)
    if (code := _code_of(arguments)) is None:
        return _spawn(popen, *given)
    standard = [n if end < 0 else end for n, end in enumerate((pipes[0], pipes[3], pipes[5]))]
    request = Request(
        arguments[1:],
        [0, 1, 2, *kept],
        variables,
        os.path.abspath(folder or "."),
        os.getpid(),
        os.getpgrp() if group < 0 else group,
        new_session,
        os.sched_getaffinity(0),
        {limit: resource.getrlimit(limit) for limit in _LIMITS},
    )
    modules = _ALWAYS + _TORCH if re.search(r"^\s*import torch", code, re.M) else _ALWAYS
    with _lock:
        if modules not in _servers:
            _servers[modules] = _start_server(modules)
        popen.pid = _adopt(_servers[modules], request, [*standard, *kept])
    popen._child_created = True
    popen._close_pipe_fds(*pipes)


def _adopt(server, request, descriptors):
    """Have the server make an orphan, which the kernel gives to this process meanwhile."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        socket.send_fds(server, [pickle.dumps(request)], descriptors)
        return int(server.recv(20))
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _start_server(modules):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    code = f"import sys; sys.path[0] = {_TESTS!r}; import support.forking as f; f.main()"
    command = [sys.executable, "-c", code, str(theirs.fileno()), *modules]
    variables = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # Orphans go to the server's parent thread, and a loader process dies with its parent thread.
    # Once this one has ended, that is the main thread.
    with theirs, ThreadPoolExecutor(1) as thread:
        theirs.set_inheritable(True)
        thread.submit(os.posix_spawn, sys.executable, command, variables).result()
    return ours


def main():
    for module in sys.argv[2:]:
        importlib.import_module(module)
    sys.modules["gpuload._cli"].make_app()  # It imports the commands.
    gc.freeze()
    request = _serve(socket.socket(fileno=int(sys.argv[1])))
    # Only an interpreter's descendants can be adopted by it, so a script needs a server of its own.
    # gpuload's own processes, which lead a group, get none, since tests count their children.
    while request.group:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            theirs.close()
            _servers[_ALWAYS] = ours
            atexit.register(stop_servers)
            install()
            break
        ours.close()
        request = _serve(theirs)
    _renew_what_imports_noted()
    _run(request.arguments)


def _serve(connection):
    """Fork for each request, until the other end closes. It returns only in those forks."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _keep_only({connection.fileno(): connection.fileno()})
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, _MOST_BYTES, 64)
        if not message:
            os._exit(0)
        if between := os.fork():
            os.waitpid(between, 0)
            for descriptor in descriptors:
                os.close(descriptor)
        elif os.fork():
            os._exit(0)
        else:
            request = pickle.loads(message)
            _become(request, descriptors, connection)
            return request


def _keep_only(descriptors):
    """Give each its number, and close all others. Standard streams are /dev/null by default."""
    null = os.open(os.devnull, os.O_RDWR)
    wanted = {0: null, 1: null, 2: null} | descriptors
    aside = {n: fcntl.fcntl(each, fcntl.F_DUPFD, max(wanted) + 1) for n, each in wanted.items()}
    for number, descriptor in aside.items():
        os.dup2(descriptor, number)
    for number in set(map(int, os.listdir("/proc/self/fd"))) - set(wanted):
        os.closerange(number, number + 1)


def _become(request, descriptors, connection):
    while os.getppid() != request.parent:
        os.kill(request.parent, 0)
        os.sched_yield()
    if request.new_session:
        os.setsid()
    else:
        os.setpgid(0, request.group)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.sched_setaffinity(0, request.cores)
    connection.send(b"%d" % os.getpid())
    connection.close()
    _keep_only(dict(zip(request.numbers, descriptors, strict=True)))
    for limit, values in request.limits.items():
        resource.setrlimit(limit, values)
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.variables)


def _renew_what_imports_noted():
    for name, mode, buffering in (("stdin", "r", -1), ("stdout", "w", -1), ("stderr", "w", 1)):
        old = getattr(sys, name)
        new = open(old.fileno(), mode, buffering, errors=old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].seed()
    multiprocessing.process.ORIGINAL_DIR = os.getcwd()


def _run(arguments):
    match arguments:
        case ["-c", code, *rest]:
            sys.argv, sys.path[0] = ["-c", *rest], ""
            sys.modules["__main__"] = module = types.ModuleType("__main__")
            exec(compile(code, "<string>", "exec"), vars(module))
        case ["-m", name, *rest]:
            sys.argv, sys.path[0] = ["-m", *rest], os.getcwd()
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        case [path, *_]:
            sys.argv, sys.path[0] = arguments, os.path.dirname(path)
            runpy.run_path(path, run_name="__main__")
