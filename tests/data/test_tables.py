import csv
import random
import unicodedata

import openpyxl
import pytest
from sample_files import write_pictures

from tada.data import DataSettings, read_samples
from tada.data.labels import near_miss
from tada.data.survey import survey
from tada.data.tables.edits import forget_patient, read_labels, write_labels
from tada.data.tables.spreadsheet import as_typed, write_csv
from tada.runtime.errors import TadaError

TABLE = (
    "path,label,patient,split\n"
    "tiles/a 1.png,nécrose,Müller,train\n"
    "tiles/Zoë.png,,007,\n"
    "tiles/c.png,tumour,P3,test\n"
)
EXPECTED = [
    ("tiles/a 1.png", "nécrose", "Müller", "train"),
    ("tiles/Zoë.png", None, "007", "train"),
    ("tiles/c.png", "tumour", "P3", "test"),
]


@pytest.fixture
def read(tmp_path):
    write_pictures(tmp_path, *(row[0] for row in EXPECTED), *(f"{n}.png" for n in "abcd"))

    def read(text, known=("tumour",), site=None, encoding="utf-8", **settings):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        settings = DataSettings(data=tmp_path / "t.csv", **settings)
        return read_samples(settings, known=known, site=site)

    return read


def facts(samples, folder):
    return [(str(s.path.relative_to(folder)), s.label, s.patient, s.split) for s in samples]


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
        ("path,split\na.png,val\n", 'row 2: the split is "val"'),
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


def test_a_slip_can_be_declared_a_synonym_or_a_class(read):
    text = "path,label\na.png,tumor\nb.png,TUM\n"
    assert {s.label for s in read(text, synonyms={"Tumour": ["tumor", "tum"]})} == {"tumour"}
    assert [s.label for s in read(text, classes="tumor")] == ["tumor", "TUM"]
    assert read("path,label\na.png,2.0\n", known=["2"])[0].label == "2"


@pytest.mark.parametrize(
    ("name", "known", "slip"),
    [
        ("tumor", "tumour", True),
        ("storma", "stroma", True),
        ("villous adenona", "villous adenoma", True),
        ("lung-aca", "lung_aca", True),
        ("highgrade", "high grade", True),
        ("grade 2", "grade 3", False),
        ("lung_scc", "lung_aca", False),
        ("bcc", "scc", False),
        ("atypical", "typical", False),
        ("abnormal", "normal", False),
        ("stage iii", "stage ii", False),
        ("HER2-", "HER2", False),
        ("lung_adenocarcinoma", "adenocarcinoma", False),
    ],
)
def test_near_misses(name, known, slip):
    assert near_miss(name, [known]) == (known if slip else None)


def test_test_labels_change_nothing_about_training_rows(read):
    rng = random.Random(0)
    train = "a.png,Mucus,train\nb.png,serrated,train\n"
    for _ in range(30):
        labels = rng.choices(["mucus", "MUCUS", "serated", "tumor", "other", ""], k=6)
        test = "".join(f"t{n}.png,{label},test\n" for n, label in enumerate(labels))
        samples = read(f"path,label,split\n{test}{train}")
        assert [sample.label for sample in samples[6:]] == ["Mucus", "serrated"]
        assert {"mucus", "MUCUS"}.isdisjoint(sample.label for sample in samples)


def test_the_sites_labels_and_forgotten_patients_apply(read, tmp_path):
    site = tmp_path / "site"
    labels = {"tiles/Zoë.png": "=tumor", "tiles/a 1.png": "tumor", "tiles/c.png": "x", "z.png": "y"}
    write_labels(site, labels)
    assert read_labels(site) == labels
    assert [s.label for s in read(TABLE, site=site)] == ["tumor", "=tumor", "tumour"]
    forget_patient(site, "müller")
    assert [s.patient for s in read(TABLE, site=site)] == ["007", "P3"]
    assert "ller" not in (site / "forgotten.json").read_text()


def test_the_users_table_may_not_be_the_labelling_pages(read, tmp_path):
    (tmp_path / "labels.csv").write_text("path\na.png\n")
    with pytest.raises(TadaError, match="Rename your table"):
        read_samples(DataSettings(data=tmp_path / "labels.csv"), site=tmp_path)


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
