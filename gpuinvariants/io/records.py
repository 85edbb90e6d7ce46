"""Read and write the JSON formats that io/schemas.py declares.

The text is parsed and written by `json`, and validated by msgspec. msgspec's JSON codec rejects values that released
files contain: infinity, and file names that are not UTF-8.
"""

import json
from pathlib import Path

import msgspec

from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import write_file_atomically
from gpuinvariants.io.schemas import VERSION_KEY, JsonObject, StoredFormat
from gpuinvariants.types import FilePath


def create_damage_error[Record](stored_format: StoredFormat[Record], path: FilePath, cause: object) -> InputError:
    return InputError(f"{path} is damaged: {cause}. {stored_format.remedy}")


def create_read_error[Record](stored_format: StoredFormat[Record], path: FilePath, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} is missing. {stored_format.remedy}")
    return InputError(f"{path} cannot be read: {error.strerror or error}. {stored_format.remedy}")


def validate_version[Record](stored_format: StoredFormat[Record], version: object, path: FilePath) -> int:
    """Return `version` if this release reads it."""
    if type(version) is not int or version < 1:
        raise create_damage_error(stored_format, path, f"`{VERSION_KEY}` must be a positive integer, not {version!r}")
    if stored_format.version is not None and version > stored_format.version:
        raise InputError(
            f"{path} has format {version}, and this version reads {stored_format.version}. Upgrade gpuinvariants."
        )
    return version


def parse_json_object[Record](stored_format: StoredFormat[Record], text: bytes | str, path: FilePath) -> JsonObject:
    """Return the keys in `text` without `VERSION_KEY`, migrated to the current version but not validated."""
    try:
        values: JsonObject = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise create_damage_error(stored_format, path, error) from error
    if not isinstance(values, dict):
        raise create_damage_error(stored_format, path, "it is not a JSON object")
    if stored_format.version is not None:
        version = validate_version(stored_format, values.pop(VERSION_KEY, None), path)
        try:
            for migrate in stored_format.migrations[version - 1 :]:
                values = migrate(values)
        except KeyError as error:
            raise create_damage_error(stored_format, path, f"the key {error} is missing") from error
        except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
            raise create_damage_error(stored_format, path, f"a value has the wrong type ({error})") from error
    return values


def validate_record[Record](stored_format: StoredFormat[Record], values: JsonObject, path: FilePath) -> Record:
    """Convert `values` to the format's schema. The error names the first invalid key."""
    # Not strict, because the first release wrote NumPy scalars as text, such as "1".
    try:
        return msgspec.convert(values, stored_format.schema, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        raise create_damage_error(stored_format, path, error) from error


def decode_record[Record](stored_format: StoredFormat[Record], text: bytes | str, path: FilePath) -> Record:
    """Return the record in `text`, the contents of `path`. A damaged or newer file raises a one-line `InputError`."""
    return validate_record(stored_format, parse_json_object(stored_format, text, path), path)


def read_record[Record](stored_format: StoredFormat[Record], path: FilePath) -> Record:
    """Like `decode_record`, and a missing or unreadable file also raises `InputError`."""
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise create_read_error(stored_format, path, error) from error
    return decode_record(stored_format, text, path)


def encode_record[Record](stored_format: StoredFormat[Record], record: Record) -> str:
    """Return `record` as JSON, with `VERSION_KEY` first."""
    values = msgspec.to_builtins(record, enc_hook=_convert_to_builtin)
    if stored_format.version is not None:
        values = {VERSION_KEY: stored_format.version} | values
    return json.dumps(values, indent=stored_format.indent) + "\n"


def _convert_to_builtin(value: object) -> object:
    """Convert NumPy scalars and arrays to numbers and lists, and paths to text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_record[Record](stored_format: StoredFormat[Record], path: Path, record: Record) -> None:
    """Write `record` atomically."""
    with write_file_atomically(path) as partial_path:
        partial_path.write_text(encode_record(stored_format, record), "utf-8")
