import pytest

from naopipe.annotations.documents import read_document
from naopipe.annotations.errors import InputError
from naopipe.annotations.lists import read_list
from naopipe.annotations.tables import read_rows

TABLE = "id,key\r\n0,cup\r\n1,jalapeño\r\n"
READERS = {
    "table": (TABLE, lambda path: [row.text("key") for row in read_rows(path, ("id", "key"))]),
    "list": (TABLE, lambda path: [row.text("key") for row in read_list(path, ("id", "key"))]),
    "document": ('[\n"cup",\n"jalapeño"]', lambda path: read_document(path, list[str], "names")),
}


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_is_read_with_or_without_a_byte_order_mark(tmp_path, kind, encoding):
    text, read = READERS[kind]
    (tmp_path / "nouns").write_bytes(text.encode(encoding))
    assert read(tmp_path / "nouns") == ["cup", "jalapeño"]


def test_a_no_break_space_is_a_space(tmp_path):
    (tmp_path / "nouns").write_text("id,key\n0,olive\xa0oil\xa0\n", "utf-8")
    assert READERS["table"][1](tmp_path / "nouns") == ["olive oil"]


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    ("encoding", "word", "line"), [("cp1252", "jalapeño", 3), ("utf-16", "jalapeño", 1), ("utf-16-le", "pepper", 1)]
)
def test_another_encoding_is_refused_with_the_line_and_the_remedy(tmp_path, kind, encoding, word, line):
    text, read = READERS[kind]
    (tmp_path / "nouns").write_bytes(text.replace("jalapeño", word).encode(encoding))
    with pytest.raises(InputError, match=rf"nouns, line {line}: .* cp1252 .* UTF-16.* Save it again as UTF-8"):
        read(tmp_path / "nouns")
