"""TOML files that users write by hand: sample.toml and a station's EBAS settings."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from gpuinvariants.errors import InputError

_MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    text: str
    values: dict[str, object]

    def find_line_number(self, key: str) -> int:
        """Return the first line, from 1, that assigns `key`: plain, quoted, dotted or in an inline table."""
        assignment = re.compile(rf"""(^|[.{{,])\s*["']?{re.escape(key)}["']?\s*=""")
        return next((number for number, line in enumerate(self.text.split("\n"), 1) if assignment.search(line)), 1)


def read_settings_file(path: Path) -> SettingsFile:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {_MAX_FILE_BYTES} bytes. Pass the file that holds the settings.")
    try:
        text = path.read_text("utf-8-sig")
        return SettingsFile(path, text, tomllib.loads(text))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not TOML: {error}. Write each line as name = value, with text in straight quotes, "
            "numbers like 0.0764 and times like 2027-04-05T13:00:00+02:00."
        ) from None
