"""The errors that a user can correct."""

from collections.abc import Collection


class InputError(ValueError):
    """A file or a parameter is invalid. The message names it, its value and the remedy.

    Examples
    --------
    >>> try:
    ...     gi.Volume(np.zeros((8, 8)), voxel_size=(1, 1, -1))
    ... except gi.InputError as error:
    ...     print(error)
    voxel_size (--voxel-size Z,Y,X) must be three positive lengths in micrometres, not (1, 1, -1).
    A single image needs only Y,X, or one number for both.
    """


class BackendError(RuntimeError):
    """The requested backend does not work on this machine. The message names the cause.

    Examples
    --------
    >>> try:
    ...     volume = gi.Volume(np.zeros((8, 8))).to("cuda")
    ... except gi.BackendError:
    ...     volume = gi.Volume(np.zeros((8, 8)))
    """


class UnreadableError(InputError):
    """One file is damaged or is not an image. The other files of its sample may be valid."""


def validate_choice[Choice](value: object, choices: Collection[Choice], parameter: str) -> Choice:
    """Return the member of `choices` that equals `value`.

    `parameter` names the Python parameter and its command-line option in the error, such as "mode (--mode)".
    """
    for choice in choices:
        if choice == value:
            return choice
    raise InputError(f"{parameter} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
