import csv
import io
import json

import pytest
import tokenizers
import xlsxwriter

from tests.runtime.datasets.echo_models import BATCH, Ran, echo
from trtstudio.runtime.spec import SizeRange, TensorSpec, TextPreprocessing
from trtstudio.runtime.tables import delimited
from trtstudio.runtime.text import prediction_record, prediction_text
from trtstudio.runtime.tokens import padded_lengths

START, END, PAD = 256, 257, 258
AWKWARD = [
    'He said "no", twice',
    "=SUM(A1:A9) is wrong",
    "two\nlines; and | more",
    "naïve 😀 日本語",
    "NA",
    "#1 best buy",
]
PLAIN = ["The first one was good.", "Well, the second was not.", "Average"]


def bytewise(folder, most=128, **text):
    """Its tokens are a text's bytes, between START and END."""
    model = tokenizers.models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True)
    tokenizer, marks = tokenizers.Tokenizer(model), [("[S]", START), ("[E]", END)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("[S] $A [E]", "[S] $A [E] $B:1 [E]:1", marks)
    if text.get("by_word"):
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    inputs = [TensorSpec(name, "int32", (BATCH, SizeRange(2, 32, most))) for name in ("ids", "mask", "types")]
    text = TextPreprocessing("tokenizer.json", "ids", "mask", "types", **{"limit": most, "pad_id": PAD} | text)
    return echo(folder, inputs=inputs, text=text)


def texts_of(ran):
    assert ran.found, ran.reasons
    return [
        bytes(token for token in found.outputs["ids!"][0].tolist() if token < START).decode() for found in ran.found
    ]


@pytest.fixture
def model(tmp_path):
    return bytewise(tmp_path)


@pytest.fixture
def file(tmp_path):
    def written(content, name="t.csv", encoding="utf-8", separator=","):
        if not isinstance(content, str):
            csv.writer(text := io.StringIO(), delimiter=separator).writerows(content)
            content = text.getvalue()
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content, encoding, newline="")
        return tmp_path / name

    return written


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "utf-8"), ("\t", "utf-16")])
@pytest.mark.parametrize("alone", [False, True])
def test_texts_reach_the_model_as_they_were_written(model, file, separator, encoding, alone):
    rows = [["id", "what she said", "stars"], *([f"00{at}", text, at] for at, text in enumerate(AWKWARD + PLAIN))]
    rows = [["said"], *(row[1:2] for row in rows[1:])] if alone else rows
    ran = Ran(model, file(rows, encoding=encoding, separator=separator))
    assert texts_of(ran) == AWKWARD + PLAIN and not ran.skipped
    assert ran.found[1].carried == dict(zip(rows[0], map(str, rows[2]), strict=True))


def test_a_workbooks_cells_stay_text(model, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("counts").write_column(0, 0, ["n", 1, 2])
        sheet = book.add_worksheet("answers")
        for row, text in enumerate(["comment", *AWKWARD]):
            sheet.write_string(row, 0, text)
        sheet.write_formula(7, 0, '="a"&"b"', value="ab")
        sheet.write_number(8, 0, 42)
    assert texts_of(Ran(model, tmp_path / "t.xlsx")) == [*AWKWARD, "ab", "42"]


def test_each_line_of_a_text_file_is_a_row_also_in_a_folder(model, file):
    lines = ['"Good," he said', "a, b, c", "1, 2, 3", "# no comment", "Total"]
    path = file("\r\n".join([*lines[:2], "", *lines[2:]]), "data/a.txt")
    file("not text", "data/b.png")
    ran = Ran(model, path.parent)
    assert (
        texts_of(ran) == lines and ran.places("row") == [0, 1, 2, 3, 4] and ran.found[0].carried == {"text": lines[0]}
    )
    assert ran.skipped[0].stray and "this model takes text" in ran.reasons[0]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('text\n"Good," he said\nWell, it was, you know, fine\nNo; never\n', "t.csv"),
        ('sentence\tlabel\n"Good," he said\t1\nWell, it was, you know, fine\t1\nNo; never\t0\n', "t.tsv"),
        ('"Good," he said\t1\nWell, it was, you know, fine\t1\nNo; never\t0\n', "t.txt"),
    ],
)
def test_a_table_whose_cells_are_never_quoted_keeps_its_quotes_and_commas(model, file, content, name):
    assert texts_of(Ran(model, file(content, name))) == ['"Good," he said', "Well, it was, you know, fine", "No; never"]


def test_rows_that_cannot_be_used_are_named_and_the_last_is_no_note(model, file):
    ran = Ran(model, file("text,stars\nfine,1\n,2\nwell, no,3\ngood,4\n\nIt was all very nice.,\n"))
    assert texts_of(ran) == ["fine", "good", "It was all very nice."] and ran.places("row") == [0, 3, 4]
    assert "(line 3) has no text in 'text'" in ran.reasons[0] and "(line 4) has 3 cells" in ran.reasons[1]


def test_a_title_above_the_table_is_left_out(model, file):
    ran = Ran(model, file("Survey of 2024\n\nid,text\n" + "".join(f"{at},we liked it\n" for at in range(5))))
    assert texts_of(ran) == ["we liked it"] * 5 and "Left out above" in ran.remarks


def test_the_column_is_found_only_where_it_is_plain(model, file):
    rows = [["Growth of wheat in clay", "We grew some wheat, and it grew well.", "Ada Lovelace"]] * 2
    assert texts_of(Ran(model, file([["title", "abstract", "author"], *rows]))) == [rows[0][1]] * 2
    path = file([["before", "after", "author"], *rows])
    assert Ran(model, path).question == ("columns", "after")
    assert texts_of(Ran(model, path, columns=("Before",))) == [rows[0][0]] * 2
    assert "has 0 columns of text" in Ran(model, file("a,b\n1,2\n")).reasons[0]


def test_a_first_text_is_not_lost_as_a_name(model, file):
    assert texts_of(Ran(model, file(list(zip(PLAIN, ["pos", "neg", "pos"], strict=True))))) == PLAIN
    path = file([[text] for text in PLAIN])
    assert Ran(model, path).question == ("header", "0")
    assert texts_of(Ran(model, path, header=0)) == PLAIN


def test_each_text_is_padded_to_its_own_length_and_rows_keep_their_order(model, file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 512)
    monkeypatch.setattr(delimited, "_TAIL", 32)
    lines = ["x" * size for size in (30, 100, 31, 1, 62, 63, 126)] * 9
    ran = Ran(model, file("\n".join(lines), "t.txt"))
    assert texts_of(ran) == lines and ran.parts > 5 and ran.places("row") == list(range(63)) and not ran.remarks
    assert [found.outputs["ids!"].shape[1] for found in ran.found[:7]] == [32, 128, 64, 32, 64, 128, 128]
    assert ran.found[3].outputs["ids!"][0, :4].tolist() == [START, ord("x"), END, PAD]
    assert ran.found[3].outputs["mask!"][0].tolist() == [1] * 3 + [0] * 29
    assert padded_lengths(SizeRange(2, 128, 384)) == [32, 64, 128, 256, 384] and padded_lengths(77) == [77]


def test_a_text_is_cut_only_at_the_models_own_limit_and_says_so(tmp_path, file):
    path = file("short\n" + "x" * 200, "t.txt")
    ran = Ran(model := bytewise(tmp_path), path)
    assert texts_of(ran)[1] == "x" * 126 and ran.found[1].outputs["ids!"][0, -1] == END
    assert [found.carried.get("tokens_cut") for found in ran.found] == [None, "74"] and "at most 128" in ran.remarks
    assert "without 74 tokens" in prediction_text(ran.found[1], "CPU", model.export_spec.task)
    assert prediction_record(ran.found[1], "CPU")["tokens_cut"] == 74
    with pytest.warns(UserWarning, match="past the model's limit"):
        assert len(list(model.predict([path]))) == 2
    ran = Ran(bytewise(tmp_path, limit=512), path)
    assert texts_of(ran) == ["short"] and "has 202 tokens" in ran.reasons[0] and "ids=1x2:32:256" in ran.reasons[0]


def test_pairs_are_found_by_name_or_asked_for(tmp_path, file):
    model = bytewise(tmp_path, takes_pairs=True, pads_left=True)
    ran = Ran(model, file("hypothesis,premise\nbc,a\n"))
    assert texts_of(ran) == ["abc"] and ran.given("types")[0, -7:].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert ran.given("mask")[0, -7:].tolist() == [0, 1, 1, 1, 1, 1, 1]
    ran = Ran(model, file(f"premise,hypothesis\n{'a' * 200},bc\n"))
    assert texts_of(ran) == ["a" * 123 + "bc"] and ran.found[0].carried["tokens_cut"] == "77"
    assert Ran(model, file("one,two\nbc,a\n")).question == ("columns", "one,two")
    assert "takes two texts" in Ran(model, file("a line", "t.txt")).reasons[0]


def test_a_table_of_pairs_is_not_halved_for_a_model_that_may_take_them(model, file):
    path = file("query,passage\nwhy is it,since it is so and not otherwise\n")
    assert Ran(model, path).question == ("columns", "passage")
    assert texts_of(Ran(model, path, columns=("query", "passage"))) == ["why is itsince it is so and not otherwise"]


def test_json_lines_are_a_table_of_their_keys(model, file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    monkeypatch.setattr(delimited, "_TAIL", 32)
    texts = [*AWKWARD, *PLAIN] * 3
    records = [json.dumps({"text": text, "id": at} | {"tags": ["é"]}) for at, text in enumerate(texts)]
    ran = Ran(model, file("\n".join([*records, "", '{"id": 7}', '{"text": "cut \\ud83d"}', '{"text": ']), "t.jsonl"))
    assert texts_of(ran) == [*texts, "cut ?"] and ran.found[1].carried == {"text": texts[1], "id": "1", "tags": '["é"]'}
    assert "(line 29) has no text" in ran.reasons[0] and "from line 31 on" in ran.reasons[1]
    assert "from line 1 on" in Ran(model, file("[1, 2]\n", "u.jsonl")).reasons[0]


def test_a_word_gets_the_answer_of_its_first_token(tmp_path, file):
    ran = Ran(bytewise(tmp_path, by_word=True), file("id,text\n7,Zoë met Al.\n"))
    assert texts_of(ran) == ["Z", "m", "A", "."] and ran.places("character") == [0, 4, 8, 10]
    assert [found.carried for found in ran.found[:2]] == [{"id": "7", "word": "Zoë"}, {"id": "7", "word": "met"}]
