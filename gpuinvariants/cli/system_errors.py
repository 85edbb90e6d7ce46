"""One line for an error of the operating system, with the remedy that fits its cause."""

import errno
import os

_SPACE_REMEDY = "Free some space, or write to another disk."
_PERMISSION_REMEDY = "Check the permissions of the path and its directory."
_PATH_REMEDY = "Check the path."
_REMEDIES = {
    errno.ENOSPC: _SPACE_REMEDY,
    errno.EDQUOT: _SPACE_REMEDY,
    errno.EFBIG: "Raise the file size limit (ulimit -f), or write to another file system.",
    errno.EACCES: _PERMISSION_REMEDY,
    errno.EPERM: _PERMISSION_REMEDY,
    errno.EROFS: "Write to another disk.",
    errno.ENOENT: _PATH_REMEDY,
    errno.ENOTDIR: _PATH_REMEDY,
    errno.EISDIR: _PATH_REMEDY,
    errno.EEXIST: _PATH_REMEDY,
    errno.ELOOP: _PATH_REMEDY,
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.EADDRINUSE: "Another program uses the port. Stop it, or choose another port.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
    errno.EIO: "Check the disk, or the connection to the file server.",
}


def describe_system_error(error: OSError) -> str:
    """Use the system's text for the error number, since a library's own can fill a screen."""
    if error.errno is not None and error.errno in errno.errorcode:
        cause = os.strerror(error.errno)
    else:
        cause = str(error).partition("\n")[0].rstrip(".")
    location = f"{error.filename}: " if error.filename else ""
    return f"{location}{cause}. {_REMEDIES.get(error.errno or 0, '')}".strip()
