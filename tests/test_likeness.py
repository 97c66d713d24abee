import numpy as np
import pydicom
import pytest

import forewarn
from forewarn_models.bundle import open_bundle
from real_images import Hospitals
from warehouses import at, plain_tables, settings_for, write_image, write_warehouse


@pytest.fixture(scope="module")
def real(shared, model):
    return Hospitals(open_bundle(model), shared / "data/hannover", shared / "data/stony-brook/png")


def test_real_chests_pass_under_any_reference_and_their_negatives_do_not(real):
    everyone = real.at_home | ~real.at_home
    for scope in (real.bundle.manifest.scope, real.scope(real.at_home), real.scope(~real.at_home)):
        assert real.held(scope, everyone) <= 0.01 * len(everyone)
        assert real.held(scope, everyone, negative=True) >= 0.95 * len(everyone)


def test_another_hospitals_images_drift_and_other_patients_do_not(real):
    rng = np.random.default_rng(0)
    assert {real.drifts(rng) for _ in range(4)} == {(False, True)}


def test_a_leg_and_a_dog_are_held_even_when_tagged_chest(shared, model, tmp_path):
    for path in (shared / "data/dicom").rglob("*.dcm"):
        dataset = pydicom.dcmread(path)
        dataset.BodyPartExamined, dataset.ViewPosition, dataset.SeriesDescription = "CHEST", "AP", ""
        dataset.pop("AnatomicRegionSequence", None)
        dataset.pop("ViewCodeSequence", None)
        dataset.save_as(tmp_path / path.stem)
    found = {result.image.rpartition("/")[2]: result.reason for result in forewarn.predict([tmp_path], model)}
    assert found == {"RG1_J2KI": None, "nih_cxr14_dx": None, "RG3_J2KI": "out_of_scope", "dx_image": "out_of_scope"}


def test_a_negative_is_quarantined_by_the_hourly_job(model, tmp_path):
    write_warehouse(tmp_path / "warehouse", plain_tables("a"))
    write_image(tmp_path / "warehouse/images/a/1.dcm", PhotometricInterpretation="MONOCHROME1")
    assert forewarn.score(settings_for(tmp_path, model), at(2)).changes == {"quarantined: inverted": 1}
