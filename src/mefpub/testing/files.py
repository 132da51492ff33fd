"""Checks of listing, reading and removing, which apply to every backend."""

from functools import partial
from pathlib import Path

import pytest

from mefpub.backend import (
    AlreadyExistsError,
    Content,
    FileInfo,
    NotFoundError,
    StorageError,
    TooLargeError,
    TransientError,
    Visibility,
)
from mefpub.errors import MefpubError, TargetError
from mefpub.testing.interference import cut_after
from mefpub.testing.trial import LARGE, MEF, META, REPORT, Trial, fail, mefs, noise, require

_ODD_NAMES = {
    "plus": "mef_1_1_2+a.b-c.gz",
    "space": "two words",
    "percent": "100%25 sure",
    "query": "a#b?c&d=e",
    "wildcards": "star*[ab]",
    "quote": "it's;a,b",
    "unicode": "Zürich-日本",
    "dash": "-dash",
    "long": "x" * 200,
}
# What "star*[ab]" matches as a pattern.
_BYSTANDER = "stara"
# More than a page of a listing, or a bulk delete, has on most stores.
_MANY = 1003


class FileChecks:
    def test_an_empty_target_lists_as_empty(self, trial: Trial) -> None:
        names = trial.ours.names()
        require(not names, f"scan() lists {names[:5]}. Give each test an empty target; skip folder markers.")

    def test_content_comes_back_unchanged(self, trial: Trial) -> None:
        ours = trial.ours
        contents = (b"", b"a\r\nb\n\x00\x1a\xff", noise(70_000))
        sources: list[Path | bytes] = [*contents, *map(trial.file, contents)]
        for name, source, data in zip(mefs(6), sources, contents * 2, strict=True):
            ours.put(name, source)
            require(
                ours.content(name).data == data and ours.info(name).size == len(data),
                f"A file of {len(data)} bytes came back changed. Transfer in binary, and set no encoding.",
            )

    def test_a_large_file_can_be_streamed(self, trial: Trial) -> None:
        data = noise(LARGE)
        trial.ours.put(MEF, trial.file(data))

        def pieces() -> list[bytes]:
            with trial.ours.backend.open(MEF) as stream:
                return list(iter(lambda: stream.read(300_000), b""))

        read = trial.ours.attempt(pieces)
        if isinstance(read, StorageError):
            fail(f"open() must give a binary stream for a with block, but reading gave {read!r}")
        require(b"".join(read) == data, "A file of 3 MB came back changed; fix open(), or write()")
        require(max(map(len, read)) <= 300_000, "read(n) on the stream of open() must give at most n bytes")

    def test_read_keeps_to_its_limit(self, trial: Trial) -> None:
        trial.ours.put_all({META: b"x" * 100, REPORT: b"x" * 101})
        fits, too_large = trial.ours.batch("read", [META, REPORT], 100)
        require(isinstance(fits, Content), f"read() must give a file of exactly the limit, not {fits!r}")
        require(isinstance(too_large, TooLargeError), "read() must answer TooLargeError past its limit")
        require(trial.ours.content(META).data == b"x" * 100, "read() must work again after a TooLargeError")

    def test_a_batch_is_answered_in_order(self, trial: Trial) -> None:
        ours, names = trial.ours, mefs(12)[::-1]
        files = {name: noise(20_000 // (at + 1)) for at, name in enumerate(names) if at % 3}
        staged = ours.all("stage", [ours.upload(name, data) for name, data in files.items()])
        advice = "() must answer for each item in the order given, and a failure for that item alone"
        require([file.name for file in staged] == list(files), "stage" + advice)
        ours.all("commit", staged)
        infos = [(a.name, a.size) if isinstance(a, FileInfo) else None for a in ours.batch("stat", names)]
        require(infos == [(n, len(files[n])) if n in files else None for n in names], "stat" + advice)
        read = [a.data if isinstance(a, Content) else None for a in ours.batch("read", names, LARGE)]
        require(read == [files.get(name) for name in names], "read" + advice)
        again = ours.batch("commit", ours.all("stage", [ours.upload(name, b"other") for name in names]))
        require([answer is None for answer in again] == [n not in files for n in names], "commit" + advice)

    def test_an_absent_file_is_not_found(self, trial: Trial) -> None:
        ours = trial.ours
        # A longer name, since an object store's prefix search would take it for the absent one.
        ours.put(MEF + ".old")

        def stream() -> bytes:
            with ours.backend.open(MEF) as file:
                return file.read(1)

        answers = {
            "stat": ours.batch("stat", [MEF])[0],
            "read": ours.batch("read", [MEF], 100)[0],
            "open": ours.attempt(stream),
            "remove": ours.batch("remove", [MEF])[0] or NotFoundError("success is as good"),
        }
        for method, answer in answers.items():
            require(
                isinstance(answer, NotFoundError),
                f"{method}() gave {answer!r} for an absent file; make classify() return NotFoundError for it",
            )

    @pytest.mark.parametrize("method", ["stat", "read", "scan", "remove"])
    def test_unreachable_is_not_absent(self, trial: Trial, method: str) -> None:
        ours, wire = trial.ours, cut_after(0)
        ours.put(MEF)
        answer: object
        with (trial.place.outage or wire.tapped)():
            if method == "scan":
                answer = ours.attempt(lambda: list(ours.backend.scan("", ("",), ())))
            else:
                answer = ours.one(method, MEF, *([100] if method == "read" else []))
        if not (trial.place.outage or wire.reached):
            trial.skip("the backend used no Python socket; give the Place an outage")
        require(
            isinstance(answer, TransientError),
            f"{method}() gave {answer!r} while the store was unreachable. It must be a TransientError, or "
            "a delivered MEF is sent again. Beware that fsspec's exists() turns any error into False.",
        )
        require(trial.connect().find(MEF), "After an outage a new instance must connect afresh")

    def test_a_wrong_login_is_permanent(self, trial: Trial) -> None:
        wrong = trial.place.wrong_login or trial.skip("the Place has no wrong_login")
        try:
            (target := trial.target(wrong.url, options=wrong.options)).files()
            fail("scan() succeeded with the Place's wrong_login. It must raise the store's error.")
        except MefpubError as error:
            message, cause = str(error), error.__cause__
        require(
            not isinstance(cause, TransientError),
            f"A wrong login gave {cause!r}, so mefpub would try it again and again. Make classify() "
            "return PermanentError for errors such as HTTP 401 and 403.",
        )
        require(
            message != str(target.connection.missing()),
            "A wrong login passed for a missing target. Make classify() return PermanentError for it.",
        )

    def test_a_missing_target_is_noticed_and_not_made(self, trial: Trial) -> None:
        url = trial.place.missing_url
        if url is None and trial.visibility is not Visibility.RENAME:
            trial.skip("any prefix of an object store exists; give the Place a missing_url")
        target = trial.target(url or trial.place.url.rstrip("/") + "/missing")
        trial.ours.attempt(lambda: target.make_folder("inner"))
        trial.ours.attempt(lambda: target.uploads.stage([trial.ours.upload(MEF, b"x")]))
        try:
            outcome = f"listed {target.files()}"
        except TargetError as error:
            outcome = str(error)
        require(
            outcome == str(target.connection.missing()),
            f"A target that does not exist gave: {outcome}. scan() must raise NotFoundError, and no method "
            "may create the target, since a vanished mount would then swallow MEFs.",
        )

    def test_changes_by_others_are_seen_at_once(self, trial: Trial) -> None:
        ours, theirs = trial.ours, trial.connect()
        advice = "Turn the filesystem's caches off (skip_instance_cache=True, use_listings_cache=False)."
        ours.put(META)
        for data in (None, b"short", None, b"a longer one"):
            if data:
                theirs.put(MEF, data)
            else:
                theirs.batch("remove", [MEF])
            info = ours.find(MEF)
            require((info and info.size) == (data and len(data)), f"stat() gave a stale answer. {advice}")
            require((MEF in ours.names()) == bool(data), f"scan() gave a stale listing. {advice}")
            require(not data or ours.content(MEF).data == data, f"read() gave stale content. {advice}")

    def test_scan_selects_by_prefix(self, trial: Trial) -> None:
        ours = trial.ours
        ours.put_all({MEF: b"1", META: b"22", REPORT: b"333", "notes_lst_": b"4444"})
        listed = ours.scan("", ("lst_", "mef_", "rep_"), ("mef_",))
        require(
            [info.name for info in listed] == [META, MEF, REPORT],
            f"scan() must yield just the names with one of its prefixes, once each, but gave {listed}",
        )
        require(
            [(info.size, info.mtime) for info in listed[::2]]
            == [(2, ours.info(META).mtime), (3, ours.info(REPORT).mtime)],
            "scan() and stat() disagree on a size or mtime; only names in `brief` may go without them",
        )
        staged = ours.stage(mefs(1)[0], b"x")
        if trial.visibility is Visibility.RENAME:
            own = ours.target.layout
            require(
                ours.names(own.folder, (own.stem,)) == [staged.token],
                "scan() must list hidden files, by which stale staged copies are found. If the server "
                "hides dot files, set staging_prefix in the Place's settings.",
            )

    @pytest.mark.parametrize("name", _ODD_NAMES.values(), ids=list(_ODD_NAMES))
    def test_odd_names_are_taken_literally(self, trial: Trial, name: str) -> None:
        if set(name) & set(trial.place.reserved_characters):
            trial.skip(f"{name!r} has one of the Place's reserved_characters")
        ours = trial.ours

        def expect(what: str, found: object, expected: object) -> None:
            require(
                found == expected,
                f"For the name {name!r}, {what} gave {found!r}, not {expected!r}. Quote names where they "
                "enter a URL or a command, and call nothing that expands * or [ ]. If the store cannot "
                "keep one of these characters, put it in the Place's reserved_characters.",
            )

        ours.put(_BYSTANDER)
        expect("stage() and commit()", ours.send(ours.upload(name, b"odd")), None)
        expect("scan()", ours.names(), sorted([name, _BYSTANDER]))
        content = ours.one("read", name, 100)
        expect("read()", getattr(content, "data", content), b"odd")
        expect("remove()", ours.one("remove", name), None)
        expect("scan() after remove()", ours.names(), [_BYSTANDER])

    def test_more_than_a_thousand_files(self, trial: Trial) -> None:
        names = mefs(_MANY)
        trial.ours.put_all(dict.fromkeys(names, b"x"))
        listed = trial.ours.names("", ("mef_",))
        require(listed == sorted(names), f"scan() gave {len(listed)} of {_MANY} names; read every page")
        trial.ours.all("remove", names)
        require(not trial.ours.names(), "remove() left files behind; split a batch to suit the store")

    def test_folders(self, trial: Trial) -> None:
        ours = trial.ours
        for folder in ("sef_1", "sef_1", "sef_1/deep", "sef_10"):
            ours.do("make_folder", folder)
        ours.put_all({"sef_1/a": b"1", "sef_1/deep/b": b"22", "sef_10/c": b"333"})
        for folder, expected in (
            ("", [("sef_1", True), ("sef_10", True)]),
            ("sef_1", [("sef_1/a", False), ("sef_1/deep", True)]),
        ):
            for brief in ((), ("",)):
                listed = [(info.name, info.is_folder) for info in ours.scan(folder, ("",), brief)]
                require(
                    listed == expected,
                    f"scan({folder!r}) gave {listed}, not {expected}. Yield what is directly in the "
                    "folder, named from the target's top, with is_folder set for folders.",
                )
        require(ours.names("sef_1", ("a",)) == ["sef_1/a"], "scan() must match prefixes on the own name")
        absent = ours.attempt(lambda: list(ours.backend.scan("absent", ("",), ())))
        require(
            absent == [] or isinstance(absent, NotFoundError),
            f"scan() of an absent folder must be empty or raise NotFoundError, but gave {absent!r}",
        )
        ours.call("remove_folder", "sef_10")
        require(ours.find("sef_10/c"), "remove_folder() must leave a folder that has files alone")
        ours.all("remove", ["sef_10/c"])
        # Where a folder goes with its last file, there is none left to remove.
        answer = ours.call("remove_folder", "sef_10")
        require(answer is None or isinstance(answer, NotFoundError), f"remove_folder() gave {answer!r}")
        require(ours.names() == ["sef_1"], "remove_folder() must remove an empty folder")

    def test_the_target_works_as_an_fsspec_filesystem(self, trial: Trial) -> None:
        ours, fs = trial.ours, trial.target().filesystem
        ours.do("make_folder", "sef_1")
        ours.put_all({META: b"meta", "sef_1/a": b"0123456789"})
        for method, arguments, expected in (
            ("ls", ("sef_1", False), ["sef_1/a"]),
            ("glob", ("s*/*",), ["sef_1/a"]),
            ("isdir", ("sef_1",), True),
            ("exists", ("sef",), False),
            ("cat", ([META, "sef_1/a"],), {META: b"meta", "sef_1/a": b"0123456789"}),
            ("cat_file", ("sef_1/a", 2, -5), b"234"),
        ):
            found = ours.attempt(partial(getattr(fs, method), *arguments))
            require(
                found == expected,
                f"Target.filesystem.{method}{arguments} gave {found!r}, not {expected!r}. It is made of "
                "scan(), stat(), read() and open(). For a folder, stat() must set is_folder; only with "
                "Visibility.PUT may it answer NotFoundError.",
            )

    def test_move_renames_and_never_overwrites(self, trial: Trial) -> None:
        trial.needs(trial.visibility is Visibility.RENAME, "Visibility.RENAME")
        ours = trial.ours
        ours.do("make_folder", "rdy_1")
        ours.put_all({"a": b"first", "b": b"second", "rdy_1/c": b"third"})
        for case, source, destination, error, expected in (
            ("onto a taken name", "a", "b", AlreadyExistsError, ["a", "b", "rdy_1", "rdy_1/c"]),
            ("of an absent file", "absent", "d", NotFoundError, ["a", "b", "rdy_1", "rdy_1/c"]),
            ("of a file", "a", "d", None, ["b", "d", "rdy_1", "rdy_1/c"]),
            ("of a folder", "rdy_1", "sef_1", None, ["b", "d", "sef_1", "sef_1/c"]),
        ):
            call = f"move({source!r}, {destination!r}), {case},"
            answer = ours.call("move", source, destination)
            require(
                isinstance(answer, error) if error else answer is None,
                f"{call} must {f'raise {error.__name__}' if error else 'succeed'}, but gave {answer!r}. "
                "Fix rename(), or classify().",
            )
            top = ours.scan()
            found = [i.name for i in top] + [name for i in top if i.is_folder for name in ours.names(i.name)]
            require(
                found == expected,
                f"{call} left {found}, not {expected}. If the filesystem's mv() does that, override "
                "rename() with the store's own request.",
            )
        contents = [ours.content(name).data for name in ("d", "b", "sef_1/c")]
        require(contents == [b"first", b"second", b"third"], f"move() changed the contents to {contents}")
