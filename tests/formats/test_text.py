import pytest
from hypothesis import assume, given, strategies as st

from mefpub.formats.text import decode_text, utf8_chunks

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))


@given(WORDS, st.sampled_from(UNICODE))
def test_any_password_comes_back_from_unicode(words, encoding):
    text = f'password = "{words}"\n'
    assert decode_text(text.encode(encoding)) == text


@given(st.text(st.characters(codec="cp1252", exclude_characters="\0\r"), max_size=30))
def test_what_is_not_utf8_is_windows_1252(words):
    text = f'state = "é {words}"\n'
    assume("ï»¿" not in text)
    assert decode_text(text.encode("cp1252")) == text


def test_a_byte_that_windows_1252_lacks_is_no_error():
    assert decode_text(b"# \x81\xe9\n") == "# \x81é\n"


@pytest.mark.parametrize("encoding", UNICODE)
def test_chunks_may_end_anywhere_and_none_is_waited_for(encoding):
    text = '{"events": ["\U0001f600\ufeff"]}\r\n'
    given_chunks = [chunk for byte in text.encode(encoding) for chunk in (bytes([byte]), b"")]
    chunks = list(utf8_chunks(given_chunks))
    assert b"".join(chunks) == text.encode()
    assert len(chunks) >= len(given_chunks)


def test_broken_utf16_is_shown_and_not_dropped():
    assert b"".join(utf8_chunks(["ab".encode("utf-16") + b"c"])) == rb"ab\x63"
