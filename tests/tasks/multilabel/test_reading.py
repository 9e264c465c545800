import pytest
from sample_files import write_pictures

from tada.adaptation.task import survey_for, task_for
from tada.data import DataSettings
from tada.runtime.errors import TadaError
from tada.tasks.multilabel.reading import states

FINDINGS = "Edema", "Mass", "Hernia"
Y, N, U = 1, 0, -1


@pytest.fixture
def table(tmp_path):
    write_pictures(tmp_path, *(f"{name}.png" for name in "abcdef"))

    def table(text, **settings):
        (tmp_path / "t.csv").write_text(text)
        return DataSettings(data=tmp_path / "t.csv", **settings)

    return table


def read(settings):
    return states(task_for("multilabel").read(settings, known=["Edema"]), FINDINGS)


def test_a_cell_lists_findings_and_denies_the_others_that_the_site_labels(table):
    nih = "Image Index,Finding Labels,Patient ID\n"
    nih += "a.png,Mass|edema,1\nb.png,Edema; Mass?,1\nc.png,No Finding,2\nd.png,,3\n"
    nih += "e.png,\"['Mass']\",4\nf.png,n/a,5\n"
    assert read(table(nih)) == [[Y, Y, U], [Y, U, U], [N, N, U], [U, U, U], [N, Y, U], [U, U, U]]


def test_a_test_row_does_not_tell_what_the_training_rows_lack(table):
    text = "path,label,split\na.png,Mass,train\nb.png,Hernia,test\n"
    assert read(table(text)) == [[U, Y, U], [U, N, Y]]


@pytest.mark.parametrize("columns", [{}, {"label": ["No Finding", *FINDINGS]}])
def test_blank_and_uncertain_columns_are_unknown(table, columns):
    chexpert = "Path,Sex,Age,No Finding,Edema,Mass,Hernia\n"
    chexpert += (
        "a.png,1,60,,1.0,-1.0,\nb.png,0,61,,0.0,1.0,1.0\nc.png,0,7,1.0,,,-1\nd.png,1,9,,,,\n"
    )
    expected = [[Y, U, U], [N, Y, Y], [N, N, U], [U, U, U]]
    assert read(table(chexpert, columns=columns)) == expected


def test_synonyms_and_ignore_apply_to_each_finding(table):
    text = "path,label\na.png,oedema|Mass\nb.png,Mass|blurred\nc.png,clear\n"
    synonyms = {"Edema": ["oedema"], "No Finding": ["clear"]}
    assert read(table(text, synonyms=synonyms, ignore="blurred")) == [[Y, Y, U], [N, N, U]]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("path,label\na.png,Mass|Edmea\n", {}, 'row 2: "Edmea" .* Did you mean "Edema"'),
        ("path,A,B\na.png,1,maybe\n", {"label": ["A", "B"]}, 'row 2: "B" is "maybe"'),
        ("path,label\na.png,Mass\na.png,Edema\n", {}, "row 3: a.png is"),
    ],
)
def test_a_fault_is_named(table, text, columns, message):
    with pytest.raises(TadaError, match=message):
        read(table(text, columns=columns))


def test_a_new_site_is_told_which_task_its_table_needs(table):
    settings = table("path,label\na.png,Edema|Mass\nb.png,Mass|Edema\n")
    found = survey_for(None, settings)
    assert found.lines()[1:] == ["  Edema: 2 train, 0 test", "  Mass: 2 train, 0 test"]
    assert "task: multilabel" in found.warnings[0]
    with pytest.raises(TadaError, match="several findings"):
        survey_for("classification", settings)
