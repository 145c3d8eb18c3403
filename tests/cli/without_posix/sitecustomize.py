"""Takes from Python what Windows lacks. On PYTHONPATH, it acts in child processes too."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess  # noqa: F401
import sys

for module in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[module] = None

LACKING = {
    os: "O_CLOEXEC O_DIRECTORY O_NOFOLLOW chown fchmod fchown fork getegid geteuid getgid getuid getxattr killpg pread "
    "register_at_fork sched_getaffinity setsid setxattr uname",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGSTOP SIGUSR1 SIG_BLOCK SIG_UNBLOCK alarm pthread_sigmask",
    socket: "SO_REUSEPORT TCP_USER_TIMEOUT",
}
for owner, names in LACKING.items():
    for name in names.split():
        vars(owner).pop(name, None)


def not_implemented(*_):
    raise NotImplementedError


def open_no_folder(path, *args, real=os.open, **options):
    if "dir_fd" not in options and os.path.isdir(path):
        raise PermissionError(13, "Permission denied", path)
    return real(path, *args, **options)


asyncio.SelectorEventLoop.add_signal_handler = not_implemented
os.open, shutil._use_fd_functions = open_no_folder, False
shutil._rmtree_impl = shutil._rmtree_unsafe
