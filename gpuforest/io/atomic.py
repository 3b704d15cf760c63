"""Replace a file in one step, or not at all."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Give a new file that takes the path's place once it is whole and on disk.

    As with a plain write, a link is followed and an old file's permissions are kept.
    """
    target = Path(os.path.realpath(path))
    mode = None
    if target.exists():
        if not target.is_file():
            raise OSError(f"{os.fspath(path)!r} exists and is not a regular file.")
        if not os.access(target, os.W_OK):
            raise PermissionError(
                errno.EACCES, "The file is read-only", os.fspath(path)
            )
        mode = stat.S_IMODE(target.stat().st_mode)
    draft = target.with_name(f".gpuforest-{secrets.token_hex(8)}.tmp")
    try:
        try:
            draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        os.replace(draft, target)
    except BaseException:
        if os.path.exists(draft):
            draft.unlink()
        raise
