import csv
import random
import shutil
import unicodedata

import openpyxl
import pytest
from data.tables import EXPECTED, TABLE, facts, labels_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tada.data import DataSettings, read_samples
from tada.data.reading import read_to_predict
from tada.data.sample import Scale
from tada.data.survey import survey
from tada.data.tables.rows import cells_of
from tada.data.tables.spreadsheet import as_typed, write_csv
from tada.runtime.errors import TadaError


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8-sig"),
        (TABLE.replace(",", ";").replace("\n", "\r\n"), "cp1252"),
        (TABLE.replace(",", "\t"), "utf-16"),
        (TABLE.replace("\n", "\r"), "utf-8"),
        ("sep=;\n" + TABLE.replace(",", ";"), "utf-8"),
        ("Image,,,\nexported 2024-01-02\n\n" + TABLE.replace("\n", "\n,,,\n"), "utf-8"),
        (TABLE.replace("path,label,patient", "File Name,LABEL,Patient ID"), "utf-8"),
        (TABLE.replace(",", " , ").replace("tumour", "Tumour").replace("test", "TEST"), "utf-8"),
        (TABLE.replace("tiles/", "TILES\\"), "utf-8"),
        (TABLE.replace("tiles/", "D:\\study\\tiles\\"), "utf-8"),
        (TABLE.replace("Zoë", unicodedata.normalize("NFD", "Zoë")), "utf-8"),
        (TABLE + "Total,3\n", "utf-8"),
        (TABLE.replace(",,007,", ",NA,007,NA"), "utf-8"),
        (TABLE.replace("tiles/c", TABLE.splitlines()[0] + "\ntiles/c"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, tmp_path, text, encoding):
    assert facts(read(text, encoding=encoding), tmp_path) == EXPECTED


def test_valid_utf8_is_never_taken_for_a_windows_encoding(read):
    assert read("path;label\r\na.png;\u03b1\r\nb.png;a\r\n")[0].label == "\u03b1"


def test_the_name_is_the_path_as_typed_and_the_place_is_the_spreadsheet_row(read):
    (sample,) = read("title\n\npath\n\n.\\TILES\\c.png\n")
    assert (sample.name, sample.place) == (".\\TILES\\c.png", "t.csv, row 5")


def test_excel(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes about the study"])
    sheet = book.create_sheet("2023")
    for row in [["Our tiles"], [], *csv.reader(TABLE.splitlines()), ["a.png", 2.0, 17]]:
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    expected = [*EXPECTED, ("a.png", "2", "17", "train")]
    assert facts(read_samples(DataSettings(data=path)), tmp_path) == expected

    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(TadaError, match="several sheets: 2023, 2023 Copy"):
        read_samples(DataSettings(data=path))
    assert len(read_samples(DataSettings(data=path, sheet="2023"))) == 4

    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(TadaError, match="damaged"):
        read_samples(DataSettings(data=path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'no column "path"'),
        ("a.png,tumour\n", 'no column "path"'),
        ("path,label\n", "has no images"),
        ("path,lable\na.png,x\n", 'Did you mean "label"'),
        ("path,class,diagnosis\na.png,x,y\n", "could both be the label"),
        ("path,label\na.png,low, grade\n", "row 2 has 3 cells"),
        ('path,label\na.png,"x\nb.png,y\n', "row 2 has a line break"),
        ("path,label\na.png,x\n,y\n", "row 3 has no path"),
        ("path,split\na.png,later\n", 'row 2: the split is "later"'),
        ("path,set\na.png,train\nb.png,test\nc.png,other\n", 'row 4: the split is "other"'),
        ("path,is_test\na.png,0\nb.png,1\n", '"is_test" looks like the split'),
        ("path,f1,f2\na.png,train,test\nb.png,test,train\n", "could both be the split"),
        ('path,note\na.png,"so\nb.png,\nc.png,\n', "row 2 has a line break"),
        ('path,note,label\na.png,",x\nb.png,",y\n', "row 2 has a line break"),
        ('path,note,split\na.png,,train\nb.png,"so,test', "row 3 has a line break"),
        ('path,note\na.png,"so\n' + "b.png,\n" * 20_000, "row 2: field larger"),
        ("path,patient,split\na.png,007,train\nb.png,7.0,test\n", r'"7.0" is in .*as "007"'),
        ("path,patient\na.png,1.23457E+11\n", "row 2: a spreadsheet has rounded"),
        ("path,label\na.png,#NAME?\n", "row 2 has the spreadsheet error"),
        ("path,label\na.png,03-Apr\n", "is a date"),
        ("path,label\na.png,edema|mass\n", "row 2: .* several findings"),
        ("path,label\na.png,edema\nb.png,tumour; edema\n", "row 3: .* several findings"),
        ("path,label\na.png,\"['edema', 'mass']\"\n", "several findings"),
        ("path,label\na.png,2+\nb.png,-\n", "row 3: .* a class, or mean no label"),
        ("path,label\na.png,None\n", "a class, or mean no label"),
        ("path\nz.png\n", "none of its files exists"),
        ("path,label\na.png,tumor\n", 'row 2: "tumor" is not a known class. Did you mean "tumour"'),
        ("path,label\na.png,serated\nb.png,serrated\nc.png,serrated\n", 'row 2: "serated"'),
        ("path,label\na.png,x\n./a.png,y\n", 'row 3: ./a.png is "y" here and "x" at t.csv, row 2'),
        ("path,split\na.png,train\na.png,test\n", "row 3: a.png is in test here"),
        ("path,patient,split\na.png,p1,train\nb.png,P1,test\n", 'row 3: patient "P1" is in test'),
        ("path,label\na.png,\x1b[31mx\n", "control character"),
        ("path,label\na.png," + "x" * 201, "over 200 characters"),
        ("path,label\n" + "".join(f"a.png,{n}\n" for n in range(1001)), "1,001 different labels"),
    ],
    ids=lambda text: text[:60],
)
def test_a_faulty_table_is_refused_with_place_and_cause(read, text, message):
    with pytest.raises(TadaError, match=message):
        read(text)


def test_the_limits_on_length_and_size_hold(read, monkeypatch):
    monkeypatch.setattr("tada.data.reading.MAX_SAMPLES", 3)
    assert len(read(TABLE)) == 3
    with pytest.raises(TadaError, match="more than 3 images"):
        read(TABLE + "a.png\n")
    monkeypatch.setattr("tada.data.tables.spreadsheet.MAX_TABLE_BYTES", 50)
    with pytest.raises(TadaError, match="Split it up"):
        read(TABLE)


def test_columns_can_be_mapped_and_rows_chosen(read):
    text = "Bild;Befund;label;Ort\na.png;x;no;face\nb.png;y;no;back\nc.png;z;no;Face\n"
    samples = read(text, columns={"path": "bild", "label": "Befund"}, where={"Ort": "face"})
    assert [sample.label for sample in samples] == ["x", "z"]
    assert [s.label for s in read("path,label\na.png,x\nb.png,Blur\n", ignore="blur")] == ["x"]
    with pytest.raises(TadaError, match=r'no column "Organ"\. Its columns: Bild, Befund'):
        read(text, columns={"path": "Bild"}, where={"Organ": "skin"})


def test_text_never_starts_a_formula_and_comes_back_as_it_was(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("=+-@'\",;a1(", k=rng.randint(1, 5))) for _ in range(2000)]
    write_csv(tmp_path / "t.csv", ["text"], ([text] for text in texts))
    with (tmp_path / "t.csv").open(newline="") as file:
        cells = [row["text"] for row in csv.DictReader(file)]
    assert list(map(as_typed, cells)) == texts
    assert not [c for c in cells if c[0] in "=@" or (c[0] in "+-" and {"a", "("} & set(c))]
    assert all(c == text for c, text in zip(cells, texts, strict=True) if text[0] in "a1")


def test_survey_lists_what_is_missing_or_broken(read, tmp_path):
    read("path,label,patient\na.png,x,p\nb.png,x,p\ngone.png,,\n")
    (tmp_path / "b.png").write_bytes(b"")
    settings = DataSettings(data=tmp_path / "t.csv")
    found = survey(settings, decode=True)
    assert found.lines() == [
        "3 images of 2 patients",
        "  x: 2 train, 0 test",
        "  (no label): 1 train, 0 test",
    ]
    assert found.unreadable == [
        f"t.csv, row 3: {tmp_path}/b.png: it is empty.",
        f"t.csv, row 4: {tmp_path}/gone.png: there is no such file.",
    ]
    assert found.warnings[0].startswith("1 of 3 images has no patient id")
    assert survey(settings).unreadable == found.unreadable[1:]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("path,label,patient,split\na.png,x,1,Training\nb.png,y,2,val\n", {}),
        ("img,target,subject,Gruppe\na.png,x,1,train\nb.png,y,2,test set\n", {}),
        ("path,dx,target,patient id,lesion id,set\na.png,x,0,1,5,\nb.png,y,1,2,6,test\n", {}),
        ("path,x,y,age,male,mrn,split\na.png,1.0,0.0,50,1,1,\nb.png,0.0,1.0,60,1,2,test\n", {}),
        ("path,x,y,z,pid,split\na.png,x,,1,1,\nb.png,,x,1,2,test\n", {"label": ["x", "y"]}),
        ("path,label,patient,is_test\na.png,x,1,False\nb.png,y,2,True\n", {"split": "is_test"}),
        ('path,label,patient,split,note\na.png,x,1,,"so,\nsee b.png"\nb.png,y,2,test,5"\n', {}),
    ],
)
def test_columns_are_found_by_name_or_by_content(read, tmp_path, text, columns):
    expected = [("a.png", "x", "1", "train"), ("b.png", "y", "2", "test")]
    assert facts(read(text, columns=columns), tmp_path) == expected


def test_a_table_without_labels_says_so_unless_that_is_declared_or_no_matter(
    read, tmp_path, capsys
):
    text = "path,grade,smoker,biopsy,arm\na.png,2,1,1,test\nb.png,3,0,1,control\n"
    assert [(s.label, s.split) for s in read(text)] == [(None, "train")] * 2
    assert "no label column, so its images are unlabelled. Is it one of grade" in (
        capsys.readouterr().err
    )
    read(text, columns={"label": []})
    read_to_predict(DataSettings(data=tmp_path / "t.csv"), Scale(8, None))
    assert not capsys.readouterr().err


def test_a_workbook_reads_as_it_looks(read, tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    rows = [["path", "label", "patient", "split"], [], ["a.png", 0.1, 7, "test"], ["b.png"]]
    for row in [*rows, ["c.png", None, 8]]:
        sheet.append(row)
    sheet["B3"].number_format, sheet["C3"].number_format = "0%", "000"
    for cells in ("A1:A2", "B1:B2", "C3:C4", "D3:E4"):
        sheet.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert facts(read_samples(DataSettings(data=tmp_path / "t.xlsx")), tmp_path) == [
        ("a.png", "10%", "007", "test"),
        ("b.png", None, "007", "test"),
        ("c.png", None, "8", "train"),
    ]


def test_copies_are_found_by_content(read, tmp_path):
    shutil.copy(tmp_path / "a.png", tmp_path / "copy.png")
    for name, last in (("long.bmp", b"1"), ("other.bmp", b"2")):
        (tmp_path / name).write_bytes(bytes(5000) + last)
    head = "path,label,split\na.png,x,train\nlong.bmp,x,train\nother.bmp,y,test\n"
    assert len(read(head + "copy.png,x,train\n")) == 4
    for row, labels in [("x,test", ["x", "x", "y", None]), ("y,train", [None, "x", "y", None])]:
        with pytest.raises(TadaError, match=r"row 5: copy.png is .* the same image is a.png"):
            read(f"{head}copy.png,{row}\n")
        assert labels_of(read(f"{head}copy.png,{row}\n", copies="unlabel")) == labels


def test_other_columns_can_be_had_for_each_sample(read, tmp_path):
    samples = read("path,label,Scanner,sex\na.png,x, A ,f\n\nb.png,y,B,m\nc.png,x\n", ignore="y")
    table = DataSettings(data=tmp_path / "t.csv")
    assert cells_of(samples, table, ["sex", "scanner"]) == [("f", "A"), ("", "")]


ROWS = st.lists(
    st.tuples(
        st.sampled_from(["a.png", "./a.png", *(f"{n}.png" for n in range(40))]),
        st.sampled_from(["Fat", "fat", "FAT", "1", "1.0", "01", "", "?", "stroma", "struma"]),
        st.sampled_from(["", "", "p1", "P1", "7", "007", *"bcdefg"]),
        st.sampled_from(["", "train", "train", "val"]),
    ),
    max_size=8,
).map(lambda rows: [("b.png", "", "", ""), *rows])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(ROWS.flatmap(lambda rows: st.tuples(st.just(rows), st.permutations(rows))))
def test_the_order_of_the_rows_changes_nothing(read, orders):
    def outcome(rows):
        try:
            samples = read("\n".join(map(",".join, [("path", "label", "patient", "set"), *rows])))
        except TadaError:
            return "refused"
        return sorted((s.name, s.label or "", s.patient, s.split) for s in samples)

    assert outcome(orders[0]) == outcome(orders[1])
