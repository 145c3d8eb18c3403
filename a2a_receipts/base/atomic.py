"""Files that appear whole or not at all, and stay readable by whoever could read their predecessor."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import ConfigError

_ACL = "system.posix_acl_access"


def has_file_modes() -> bool:
    """On Windows a file has no owner and mode of this kind, and takes its permissions from its folder."""
    return hasattr(os, "fchown")


def create_file(path: Path, data: bytes, mode: int | None, *, like: Path | None = None) -> None:
    """`like` gives the owner and, unless `mode` does, the permissions."""
    try:
        _write(path, data, mode, like, os.link)
    except FileExistsError:
        raise ConfigError(f"{path} already exists, and is never overwritten") from None
    try:
        _sync(path.parent)
    except OSError:
        path.unlink()
        raise


def replace_file(path: Path, data: bytes) -> None:
    target = path.resolve()  # a link, say into a web server's folder, must go on showing the new content
    _write(target, data, None, target, os.replace)
    _sync(target.parent)


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    import filelock  # slow to import, and only writers need it

    with ExitStack() as held:
        if filelock.has_fcntl:  # the folder itself is locked, since a lock file of root's could shut its owner out
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            filelock.lock_descriptor(descriptor)
        else:  # Windows cannot open a folder
            held.enter_context(filelock.FileLock(folder / ".lock"))
        yield


def _write(path: Path, data: bytes, mode: int | None, like: Path | None, move: Callable[[str, Path], None]) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".writing-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            if has_file_modes():
                if like is not None:
                    mode = _copy_access(like, descriptor, mode)
                if mode is not None:  # once, and last: whoever could open the file for a moment could read it for ever
                    os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        move(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    """Without this, after a power cut a later file could be there and an earlier one not."""
    if not hasattr(os, "O_DIRECTORY"):  # Windows
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_access(model: Path, descriptor: int, mode: int | None) -> int:
    """Hands the file to the model's owner, and returns the mode to give it."""
    wanted, acl = model.stat(), None
    if mode is None:
        mode = stat.S_IMODE(wanted.st_mode)
        # Beside an access list the group's bits are only its mask, so the mode alone could let the group in.
        with suppress(OSError, AttributeError):  # there is none, or this is not Linux
            acl = os.getxattr(model, _ACL)
    try:
        os.fchown(descriptor, wanted.st_uid, wanted.st_gid if mode & stat.S_IRWXG else -1)
    except PermissionError:
        if not mode & stat.S_IROTH:
            raise ConfigError(
                f"{model} belongs to user {wanted.st_uid} and group {wanted.st_gid}, and the agent might be unable to "
                "read a file of yours; run this as that user, or as root"
            ) from None
    if acl:
        os.setxattr(descriptor, _ACL, acl)
    return mode
