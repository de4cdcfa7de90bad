import gzip
import json
import logging
import unicodedata

import pytest

from rnnlab.data.table import Layout, csv_lines, read_table
from rnnlab.data.table.delimited import LONGEST_LINE
from rnnlab.registry import ConfigError

HEAD = "text,label\n"
BODY = '"good, really",pos\ntrès dull,neg\n"a ""fine"" one",pos\nit\'s bad; very,neg\n'
CLEAN = HEAD + BODY
COLUMNS = [
    ["good, really", "très dull", 'a "fine" one', "it's bad; very"],
    ["pos", "neg", "pos", "neg"],
]
ROWS = list(zip(*COLUMNS, strict=True))


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rnnlab")

    def call(content, name="rows.csv", **layout):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, Layout(**layout), ["text", "label"])

    return call


def cells(table):
    return [list(column.cells) for column in table.columns]


def divided(separator):
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in ROWS]
    return "".join(separator.join(row) + "\n" for row in [["text", "label"], *quoted])


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN[:-1],
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "all quoted": divided(","),
    "semicolons": divided(";"),
    "tabs": divided("\t"),
    "bars": divided("|"),
    "spaces after commas": divided(", "),
    "backslashes": CLEAN.replace('""fine""', r"\"fine\""),
    "title": "Reviews\n\n" + CLEAN,
    "title with commas": "Reviews, films, 2024\n" + CLEAN,
    "padded title": "Reviews,\n,\n" + CLEAN,
    "notes of several cells": "Shop,north\n" + CLEAN,
    "title over an empty column": ",Reviews,\n" + "".join(f",{x}\n" for x in CLEAN.splitlines()),
    "export notes": "# Exported: 2024-06-25\n# Source: shop\n" + CLEAN,
    "Excel's sep line": "sep=,\n" + CLEAN,
    "no header": BODY,
    "empty rows": CLEAN.replace("neg\n", "neg\n\n,\n  \n"),
    "empty last columns": CLEAN.replace("\n", ",,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "separator after the rows only": HEAD + BODY.replace("\n", ",\n"),
    "JSON Lines": "".join(json.dumps({"text": t, "label": x}) + "\n\n" for t, x in ROWS),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_same_cells(read, form):
    table = read(SAME[form])
    assert cells(table) == COLUMNS
    assert [c.key for c in table.columns] == ([0, 1] if form == "no header" else ["text", "label"])


@pytest.mark.parametrize(
    "name", ["é = (1).CSV", "it's.csv", "r*.csv", "r[a].csv", "?", "a.parquet"]
)
def test_a_path_is_no_pattern_and_no_query(read, name):
    read("text,label\nother,pos\n", "ra.csv")
    assert cells(read(CLEAN, name)) == COLUMNS


@pytest.mark.parametrize(("name", "form"), [("a.csv.gz", "clean"), ("a.jsonl.gz", "JSON Lines")])
def test_gzip(read, name, form):
    assert cells(read(gzip.compress(SAME[form].encode()), name)) == COLUMNS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_legacy_encoding_must_be_named(read, encoding):
    with pytest.raises(ConfigError, match=r"data\.encoding=cp1252"):
        read(CLEAN.encode(encoding))
    assert cells(read(CLEAN.encode(encoding), encoding=encoding)) == COLUMNS


def test_utf_16_without_a_mark_is_pointed_out(read):
    with pytest.raises(ConfigError, match=r"data\.encoding=utf-16-le"):
        read(HEAD.encode("utf-16-le"))


def test_no_cell_is_retyped(read):
    words = ["007", "1.0", "1.10", "NA", "null", "true", "1e3", "2024-01-01", "#1", "=1+1"]
    assert cells(read(HEAD + "".join(f"{w},{w}\n" for w in words))) == [words, words]
    table = read('{"a": 1.10, "b": true, "c": {"d": "007"}}\n{"a": 1e3, "b": null}\n', "a.jsonl")
    assert [column.name for column in table.columns] == ["a", "b", "c.d"]
    assert cells(table) == [["1.10", "1e3"], ["true", ""], ["007", ""]]


@pytest.mark.parametrize(
    "texts",
    [
        ['"opens a quote', "plain", 'ends at 5"', "plain"],
        ['"never closed', "plain", "plain"],
        ['"Great" film', "plain", "plain"],
        ["a, b, c", "d, e, f", "g, h, i"],
    ],
)
@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
def test_each_line_of_a_plain_tsv_is_a_row(read, texts, name):
    table = read("".join(f"{text}\t{n % 2}\n" for n, text in enumerate(texts)), name)
    assert cells(table)[0] == texts


@pytest.mark.parametrize("separator", ",\t")
def test_a_quoted_cell_may_hold_line_breaks(read, caplog, separator):
    table = read('text,label\n"one\n\ntwo",pos\nthree,neg\n'.replace(",", separator))
    assert cells(table)[0] == ["one\n\ntwo", "three"] and table.lines == [2, 5]
    assert "data.quotes=false" in caplog.text


def test_a_stray_quote_in_a_csv_is_reported(read):
    text = HEAD + 'fine,pos\n"Great" film,pos\n'
    with pytest.raises(ConfigError, match=r"csv:3: a quotation mark.*data\.quotes=false"):
        read(text)
    assert cells(read(text, quotes=False))[0] == ["fine", '"Great" film']


@pytest.mark.parametrize("row", ["too,many,cells", "too few"])
@pytest.mark.parametrize(("before", "after"), [(1, 1), (1, 0), (0, 1), (1000, 0)])
def test_a_ragged_row_is_reported_wherever_it_is(read, row, before, after):
    with pytest.raises(ConfigError, match=rf"csv:{2 + 4 * before}: .* where most have 2"):
        read(f"{HEAD}{BODY * before}{row}\n{BODY * after}")


def test_a_faulty_first_row_does_not_pass_for_a_title(read):
    with pytest.raises(ConfigError, match=r"csv:1: .*data\.skip_rows=1"):
        read("no label here\n" + BODY)
    assert cells(read("no label here\n" + BODY, skip_rows=1)) == COLUMNS
    with pytest.raises(ConfigError, match="csv:1: cannot tell"):
        read("no label here,\n" + BODY)
    assert cells(read("2024-01-01,\n2024-01-02,3\n2024-01-03,4\n"))[1] == ["", "3", "4"]


def test_a_text_that_is_a_usual_name_does_not_make_its_row_a_header(read):
    with pytest.raises(ConfigError, match="csv:1: cannot tell"):
        read("text,pos\n" + BODY)


def test_what_is_passed_over_is_reported(read, caplog):
    assert read("Reviews\n" + CLEAN.replace("pos\n", "pos\n\n", 1)).lines == [3, 5, 6, 7]
    assert "title above the header on line 2: 'Reviews'" in caplog.text
    assert "empty lines 4" in caplog.text and "4 row(s) from line 3" in caplog.text


@pytest.mark.parametrize(
    "text",
    ["0,1\n1.5,2.5\n3.5,4.5\n", ",0\n0,2.5\n1,4.5\n", "Ort,Nord\nSatz,Klasse\n" + "gut,1\n" * 9],
)
def test_a_header_of_positions_or_of_two_rows_is_not_taken_for_data(read, text):
    with pytest.raises(ConfigError, match="csv:1: cannot tell"):
        read(text)


@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_a_doubtful_first_row_needs_the_key(read, end):
    text = f"Satz,Klasse\n{BODY}".replace("\n", end)
    with pytest.raises(ConfigError, match=r"csv:1: cannot tell.*data\.header=true"):
        read(text)
    assert cells(read(text, header=True)) == COLUMNS
    assert cells(read(text, header=False))[1] == ["Klasse", *COLUMNS[1]]


@pytest.mark.parametrize(
    ("text", "rows", "width"),
    [
        ("Satz,Klasse\ngut,1\nschlecht,0\n", 2, 2),
        ("2024-01-01,NA\n2024-01-02,3\n2024-01-03,4\n", 3, 2),
        ("2024-01-01;1,5\n2024-01-02;1,7\n", 2, 2),
        ("Tag;Wert\n1 Jan 2024;1,5\n2 Jan 2024;NA\n", 2, 2),
        ("good,label\nbad,other\nfine,label\n", 3, 2),
        ("odd,other\n" + "good,1\nbad,0\n" * 4 + "strange,other\n", 10, 2),
        ("a fine film,1\n10 reasons to stay away,0\n2 hours lost,0\n", 3, 2),
        ("Ort,Nord,\nTag,Last,Wärme\n2024-01-01,1,2\n2024-01-02,3,4\n", 2, 3),
        ('v\n1\n""\n\n3\n', 3, 1),
    ],
)
def test_a_first_row_is_a_header_only_on_evidence(read, text, rows, width):
    table = read(text)
    assert (len(table), len(table.columns)) == (rows, width)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "a.csv", "no rows"),
        (HEAD, "a.csv", "no rows"),
        (CLEAN + CLEAN, "a.csv", ":6: this row repeats the header"),
        ('[{"text": "a"}]', "a.json", ":1: JSON Lines needs one whole object"),
        ('{"a": 1}\n{"a": \n', "a.jsonl", ":2: JSON Lines"),
        ('{"a": "\\ud800"}\n', "a.jsonl", ":1: JSON Lines"),
        ('{"a":' * 100_000, "a.jsonl", ":1: JSON Lines"),
        ("".join(f'{{"k{n}": 1}}\n' for n in range(200)), "a.jsonl", "not a table"),
        (HEAD + "a" * (LONGEST_LINE + 1), "a.csv", "longer than 1,048,576 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files(read, text, name, message):
    with pytest.raises(ConfigError, match=message):
        read(text, name)


def test_a_line_at_the_limit_is_read(read):
    text = "é" * (LONGEST_LINE - 4)
    assert cells(read(f"{HEAD}{text},pos\n{BODY}"))[0] == [text, *COLUMNS[0]]


def test_columns_by_name_or_position(read):
    table = read("text, Label ,0,2024,x,x\na,b,c,d,e,f\n")
    found = table.find_all(["label", 1, -1, "0", 2024], "key")
    assert [column.cells[0] for column in found] == ["b", "b", "f", "c", "d"]
    for key, message in [
        ("txet", "Did you mean 'text'"),
        (9, "from 0 to 5"),
        (0, "also another column's name"),
        ("x", "by its position: 4, 5"),
    ]:
        with pytest.raises(ConfigError, match=f"key: .*{message}"):
            table.find(key, "key")


def test_written_text_stays_text_in_a_spreadsheet():
    row = ["=1+1", "@a", "-x", "-1.5", "+1", -2, 'a,"b"']
    assert list(csv_lines([row])) == ['\'=1+1,\'@a,\'-x,-1.5,+1,-2,"a,""b"""']
