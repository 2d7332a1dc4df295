import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.common.spreadsheet import Column, read_table
from walnut_edge.errors import WalnutError

COLUMNS = [
    Column("tree", "text", aliases=("name",)),
    Column("nuts", "whole number"),
    Column("mass_g", unit="g", required=False),
]
EXPECTED = [("Trée 1", {"nuts": 1240, "mass_g": 11.5}), ("2", {"nuts": 980})]


def read(folder, text, name="t.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(row.texts["tree"], row.numbers) for row in read_table(folder / name, COLUMNS)]


@pytest.mark.parametrize(
    "text",
    [
        "tree,nuts,mass_g\nTrée 1,1240,11.5\n2,980,",
        "\ufeffsep=;\r\nName;Nuts;Mass (g);\r\nTre\u0301e\u00a01;1.240;11,5;\r\n;;;\r\n2;980;;\r\n",
        'Trees, July\n\nnotes,NUTS , tree,mass g\r,,,g\rx,"1,240", Trée 1,11.5 g\r,980.0,2\rTotal,2220\r',
        "mass_g\tnuts\ttree\n1.15E+01\t1\u00a0240\tTrée 1\n\t\uff19\uff18\uff10\t2\n",
        "| tree | nuts | mass_g |\n|---|---|---|\n| Trée 1 | 1'240 | 11.5 |\n| 2 | 980 | |\n",
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["August"], [], ["Tree", "Nuts", "Mass (g)"], ["Trée 1", 1240, 11.5], [2, 980]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path, (tmp_path / "t.xlsx").read_bytes(), "t.XLSX") == EXPECTED
    with pytest.raises(WalnutError, match="not a readable"):
        read(tmp_path, "tree,nuts", "t.xlsx")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("tree,nuts\n", "no rows"),
        ("tree,count\na,1", "has the column nuts"),
        ("tree,nuts,Nuts\na,1,2", "just one"),
        ("tree,nuts\na,1\nb,", ":3: nuts is empty"),
        ("tree,nuts\na,1,240", ":2: more cells"),
        ("tree,nuts\na,about 12", "whole number, and is 'about 12'"),
        ("tree,nuts\na,12.5", "whole number"),
        ("tree,nuts,mass_g\na,1,NaN", "must be a number"),
        ("tree,nuts,mass_g\na,1,1e999", "must be a number"),
        ("tree,nuts,mass_g\na,1,2 kg", "must be a number"),
        ("tree;nuts;mass_g\na;1;1.234", "decimals or thousands"),
        ('tree,nuts,mass_g\na,1,"1,234"', "decimals or thousands"),
        ("tree,nuts\nTrée,1".encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_a_fault_is_named(tmp_path, text, words):
    with pytest.raises(WalnutError, match=words):
        read(tmp_path, text)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**7), st.integers(-(10**8), 10**8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_locale(tmp_path_factory, nuts, hundredths, marks):
    numbers = f"{nuts:,};{hundredths / 100:,.2f}".translate(str.maketrans(",.", marks))
    found = read(tmp_path_factory.getbasetemp(), f"tree;nuts;mass_g\na;{numbers}")
    assert found == [("a", {"nuts": nuts, "mass_g": hundredths / 100})]
