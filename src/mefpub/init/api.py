"""The steps of `init` that touch the disk or a server."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from mefpub.backend import NotFoundError
from mefpub.errors import ConfigError, MefpubError
from mefpub.init.answers import Answers
from mefpub.init.text import render
from mefpub.storage.location import is_url
from mefpub.storage.open import make_target
from mefpub.system import disk


def require_new(file: Path) -> None:
    if os.path.lexists(file):
        raise ConfigError(
            f"{file}: is there already, and is never overwritten; edit it, or give -c another name"
        )


def missing_folders(answers: Answers) -> list[Path]:
    """The spool and a local target, where they do not exist."""
    places = [answers.spool, answers.url]
    paths = (Path(each) for each in places if each and isinstance(each, str) and not is_url(each))
    return [path for path in paths if not os.path.lexists(path)]


def make_folder(path: Path) -> None:
    try:
        disk.make_folder(path)
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot make this folder: {error.strerror}; make it, or name another"
        ) from None


def log_in(answers: Answers, confirm: Callable[[str, str], bool]) -> None:
    """Connect once. `confirm` gets the name and fingerprint of each server that is not trusted yet."""
    # Somebody is waiting, and can try again.
    settings = replace(answers.config().targets[answers.name], retries=0)
    with make_target(settings, name=answers.name) as target:
        backend = target.connection.current
        try:
            backend.trust_server(confirm)
        except NotFoundError:
            # The listing says which folder is missing.
            target.close()
        except MefpubError:
            raise
        except Exception as error:
            raise backend.classify(error) from error
        # A drop box may not be listed, and `check` finds the settings for that.
        with suppress(PermissionError):
            next(iter(target.filesystem.scan("")), None)


def write_config(file: Path, answers: Answers) -> None:
    make_folder(file.absolute().parent)
    try:
        with closing(disk.NewFile(file)) as new:
            try:
                new.write(render(answers).encode())
                new.sync()
            except BaseException:
                new.discard()
                raise
    except OSError as error:
        if isinstance(error, FileExistsError):
            require_new(file)
        raise ConfigError(f"{file}: cannot write it: {error.strerror}; give -c another place") from None
