"""A data set is its rows, and an approval shows nothing that depends on one of them."""

import gzip
import json
from statistics import fmean

import polars as pl
import pytest
import xlsxwriter

from gradledger import datasets, job
from gradledger.errors import GradledgerError, InputError
from gradledger.ledger.records import read_status
from gradledger.session import Session
from gradledger_network.layout.spec import default_spec
from tests.support.admins import DATA, ORGS, ROWS_EACH, Admin, people_table, unique
from tests.support.cli import run
from tests.support.networks import running_network

PER_PERSON = {"privacy": {"epsilon": 3, "unit": "person"}, "data": {**DATA, "person": "subject"}}


@pytest.fixture
def admin(embedded_network, tmp_path):
    with Session(embedded_network.path, "org1", role="admin") as session:
        yield Admin(session, tmp_path)


def same_rows(admin):
    table, folder = admin.table, admin.folder
    table.cast({"x": pl.Float32}).write_parquet(folder / "rows.parquet")
    (folder / "rows.gz").write_bytes(gzip.compress(admin.file.read_bytes()))
    return {
        "copied": admin.save(table),
        "reversed": admin.save(table.reverse()),
        "CRLF": admin.save(table, line_terminator="\r\n", include_bom=True),
        "semicolons": admin.save(table, separator=";", decimal_comma=True, quote_style="non_numeric"),
        "columns moved": admin.save(table[::-1, ::-1].rename(str.upper).cast({"Y": pl.Float64})),
        "with an index": admin.save(table.reverse().with_row_index("Unnamed: 0")),
        "Parquet": folder / "rows.parquet",
        "gzip": folder / "rows.gz",
    }


def some_of_the_rows(admin):
    table = admin.table
    return {
        "one row longer": admin.save(pl.concat([table, people_table(1)[:1]])),
        "every row twice": admin.save(pl.concat([table, table])),
        "oversampled": admin.save(pl.concat([table, table, table[::2], *[people_table(2)] * 2])),
        "a few rows": admin.save(table[:4]),
        "among others": admin.save(pl.concat([people_table(50), table[:10]])),
        "a column more": admin.save(table[5:].with_columns(note=pl.lit("new"))),
        "a column fewer": admin.save(table.drop("email").reverse()),
        "columns renamed": admin.save(table.rename(lambda name: f"the {name}")),
    }


def test_rows_keep_their_budget_unit_and_withdrawals_however_they_are_saved(admin):
    admin.register(unit="person", person="subject")
    admin.forget("3", "subject")
    nine = {**PER_PERSON, "privacy": {"epsilon": 9, "unit": "person"}}
    job.approve(admin.session, admin.propose(**nine), rows=19, dataset=admin.name)
    per_person, per_row = admin.propose(**PER_PERSON), admin.propose(privacy={"epsilon": 0.5})
    for way, file in same_rows(admin).items():
        assert job.check(admin.session, per_person, data=file) == job.Fit(admin.name, None, 19), way
        with pytest.raises(GradledgerError, match="past its lifetime epsilon"):
            job.approve(admin.session, per_person, data=file)
        with pytest.raises(GradledgerError, match="protects each person"):
            job.approve(admin.session, per_row, data=file)
    for file in some_of_the_rows(admin).values():
        with pytest.raises(InputError, match=f"data register {admin.name}"):
            job.approve(admin.session, per_row, data=file)
    assert admin.reserved() == 9


def test_registered_rows_get_no_second_name_even_once_their_file_is_gone(admin):
    admin.register()
    files = same_rows(admin) | some_of_the_rows(admin)
    admin.register(admin.save(people_table()))
    admin.file.unlink()
    for file in files.values():
        with pytest.raises(InputError, match=f"holds rows of the data set {admin.name}"):
            datasets.register(admin.session, unique("again"), file)
    with pytest.raises(InputError, match=f"data register {admin.name}"):
        job.approve(admin.session, admin.propose(), data=files["copied"])


def test_a_folders_files_are_its_rows(admin, tmp_path):
    scans = [unique("scan") for _ in range(30)]
    for folder, part in {"first": scans[:20], "second": scans[10:], "third": scans[20:]}.items():
        (tmp_path / folder).mkdir()
        for scan in ["the same licence", *part]:
            (tmp_path / folder / unique("name")).write_text(scan)
    admin.register(tmp_path / "first")
    with pytest.raises(InputError, match=admin.name):
        datasets.register(admin.session, unique("second"), tmp_path / "second")
    assert datasets.register(admin.session, unique("third"), tmp_path / "third").version == 1


def test_only_the_first_data_set_registers_itself(tmp_path):
    with (
        running_network(tmp_path / "network", spec=default_spec(ORGS)) as folder,
        Session(folder.path, "org1", role="admin") as session,
    ):
        admin = Admin(session, tmp_path)
        first = admin.propose()
        assert job.check(session, first, data=admin.file).count == 60
        assert not datasets.list_datasets(session)
        assert job.approve(session, first, data=admin.file).dataset == admin.file.stem
        with pytest.raises(InputError, match=rf"none of org1's data sets \({admin.file.stem}\)"):
            job.approve(session, admin.propose(), data=admin.save(people_table()))


def test_the_declared_count_is_noised_and_never_refunded(admin):
    admin.register(epsilon=100, delta=0.01)
    counts = []
    for _ in range(8):
        approval = job.approve(admin.session, name := admin.propose(), dataset=admin.name)
        counts.append(approval.rows)
        job.withdraw(admin.session, name)
    assert len(set(counts)) > 1 and fmean(counts) == pytest.approx(60, abs=35)
    assert admin.reserved() == pytest.approx(0.8)


def test_a_typed_count_is_published_as_it_is_and_costs_nothing(admin):
    admin.register(epsilon=3)
    name = admin.propose()
    with pytest.raises(InputError, match="give --rows"):
        job.approve(admin.session, name, dataset=admin.name)
    assert job.approve(admin.session, name, dataset=admin.name, rows=100).rows == 100
    assert admin.reserved() == 3


def test_a_job_of_format_1_gets_no_count_that_it_cannot_pay_for(admin):
    admin.register()
    name = admin.propose(format=1)
    with pytest.raises(InputError, match=r"earlier release.*give --rows"):
        job.approve(admin.session, name, dataset=admin.name)
    assert job.approve(admin.session, name, dataset=admin.name, rows=100).rows == 100


def test_a_budget_from_which_nothing_was_drawn_returns_after_the_start(admin):
    admin.register()
    name = admin.start()
    assert (read_status(admin.session, name).state, admin.reserved()) == ("running", 3)
    job.withdraw(admin.session, name)
    assert admin.reserved() == 0


def test_an_approval_does_not_show_whether_one_row_fits_or_any_window_exists(admin, caplog):
    admin.register(admin.save(admin.table.with_columns(y=pl.when(pl.col("row") == 7).then(9).otherwise("y"))))
    name = admin.propose()
    assert job.check(admin.session, name, dataset=admin.name).count == 59
    assert "row 9, column 'y': '9' is not in data.classes" in caplog.text
    assert not read_status(admin.session, name).approvals

    window = {"recording": "site", "length": 300, "step": 1}
    for each in name, admin.propose(data={**DATA, "window": window}, privacy={"unit": "row"}):
        job.approve(admin.session, each, dataset=admin.name)
        assert "org1" in read_status(admin.session, each).approvals


def test_an_admin_is_told_that_a_window_is_what_is_protected(admin, embedded_network):
    window = {"recording": "site", "length": 4}
    name = admin.propose(data={**DATA, "window": window}, privacy={"unit": "row"})
    assert "per window" in run("job", "status", name, "--dir", embedded_network.path).stdout


def test_the_registration_says_which_column_is_the_person(admin):
    admin.register(unit="person")
    honest, by_row = (
        admin.propose(**PER_PERSON),
        admin.propose(**PER_PERSON | {"data": DATA | {"person": "row"}}),
    )
    with pytest.raises(InputError, match="--person COLUMN"):
        job.approve(admin.session, by_row, dataset=admin.name)
    with pytest.raises(InputError, match="no column 'who'"):
        admin.register(person="who")
    admin.register(person="Subject")
    with pytest.raises(InputError, match=r"takes 'row' for the person, but in .* that is 'subject'"):
        job.approve(admin.session, by_row, dataset=admin.name, rows=60)
    assert job.check(admin.session, honest, dataset=admin.name).count == 60 // ROWS_EACH


def test_test_rows_of_their_own_data_set_draw_on_its_budget(admin):
    admin.register()
    held_out, name = admin.save(people_table()), unique("test")
    datasets.register(admin.session, name, held_out, epsilon=4)
    job.approve(admin.session, admin.propose(), dataset=admin.name, test=held_out, rows=60)
    assert (admin.reserved(), admin.reserved(name)) == (3, 3)
    with pytest.raises(GradledgerError, match=f"{name} past its lifetime"):
        job.approve(admin.session, admin.propose(), dataset=admin.name, test=held_out, rows=60)


def test_a_file_is_read_with_the_options_that_it_was_registered_with(admin):
    rows = "".join(f"Zoë;1.{number:03d};{number % 2}\n" for number in range(40))
    admin.file.write_bytes(f"{unique('name')};x;y\n{rows}".encode("cp1252"))
    name = admin.propose(data=DATA | {"range": {"x": [0, 2]}})
    for options, advice in ({}, "--encoding"), ({"encoding": "cp1252"}, "--decimal-point"):
        admin.register(**options)
        with pytest.raises(InputError, match=advice):
            job.check(admin.session, name, data=admin.file)
    admin.register(decimal_comma=False)
    assert job.check(admin.session, name, data=admin.file).count == 40


def test_bad_terms_and_empty_files_are_refused(admin, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty.csv").touch()
    for path in "folder", "empty.csv":
        with pytest.raises(InputError, match="is empty"):
            admin.register(tmp_path / path)
    for term, value in ("delta", 5), ("delta", float("nan")), ("epsilon", -1), ("epsilon", float("inf")):
        with pytest.raises(InputError, match=f"a lifetime {term} is"):
            admin.register(**{term: value})
    assert datasets.latest(admin.session, admin.name) is None


def test_the_commands(admin, embedded_network):
    def command(*arguments, status=0):
        return run(*arguments, "--dir", embedded_network.path, "--as", "org1", status=status)

    name = admin.propose(**PER_PERSON)
    command("data", "register", admin.name, admin.file, "--person", "subject")
    approve = "job", "approve", name, "--data", admin.file
    assert "--rows must be from 0" in command(*approve, "--rows", 10**30, status=2).stderr
    assert json.loads(command(*approve, "--check", "--json").stdout)["count"] == 20
    assert "not the one given" in command(*approve, "--check", "--spec", "0" * 64, status=2).stderr
    assert "(noised, for an epsilon of 0.1)" in command(*approve).stdout
    assert (
        f"declares {read_status(admin.session, name).approvals['org1'].rows} "
        in command("job", "status", name).stdout
    )


def test_a_new_version_of_a_workbook_is_read_from_the_same_sheet(admin):
    def workbook(**people_by_sheet):
        with xlsxwriter.Workbook(path := admin.folder / "book.xlsx") as book:
            for sheet, count in people_by_sheet.items():
                people_table(count).write_excel(book, sheet)
        return path

    admin.register(workbook(pilot=5, study=20), sheet="study")
    admin.register(workbook(pilot=5, study=21))
    assert job.check(admin.session, admin.propose(), dataset=admin.name).count == 21 * ROWS_EACH
    with pytest.raises(InputError, match="no sheet 'study'"):
        admin.register(workbook(renamed=21))
