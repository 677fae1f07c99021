from tests.readers.keras import tables


def test_the_tables_of_what_is_supported_are_current():
    assert tables.PAGE.read_text(encoding="utf-8") == tables.page(), "run python -m tests.readers.keras.tables"
