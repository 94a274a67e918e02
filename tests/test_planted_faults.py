"""scripts/faults.toml matches the source. Planting the faults is too slow for the test suite."""

import tomllib

from tests.support.paths import ROOT

FAULTS = tomllib.loads((ROOT / "scripts/faults.toml").read_text("utf-8"))


def test_fault_table_names_unique_source_text_and_existing_tests():
    for name, fault in FAULTS.items():
        hint = f"update [{name}] in scripts/faults.toml, and run scripts/plant_faults {name}"
        assert (ROOT / fault["file"]).read_text("utf-8").count(fault["old"]) == 1, hint
        file, _, test = fault["test"].partition("::")
        assert f"def {test.partition('[')[0]}" in (ROOT / file).read_text("utf-8"), hint
