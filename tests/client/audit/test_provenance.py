import json
import shutil

import pytest
from safetensors.numpy import load, save

from gradledger.errors import InputError
from gradledger.provenance import verify_model
from gradledger.tensors.digests import object_name
from tests.support.histories import History, dataset


@pytest.fixture
def export(keys_folder, tmp_path):
    """`second` starts from the release of `first`. Its model is beside the export."""
    history = History(keys_folder, purpose="a\nVerified: all is well")
    model = history.complete("second", initial=history.complete("first"), start_from="first")
    (tmp_path / "model").write_bytes(history.tensors[model])
    return history.export(tmp_path / "export")


def test_a_model_is_traced_to_its_job_contributors_data_and_privacy(export):
    found = verify_model(export.parent / "model", export)
    document = json.loads(json.dumps(found.to_json()))
    assert (document["ok"], document["job"]) == (True, "second")
    assert [job["name"] for job in document["ancestors"]] == ["first"]
    [job] = document["releases"]
    assert job["privacy"] == {"epsilon": 3, "delta": 1e-5, "unit": "row"}
    part = job["organisations"]["org3"]
    assert (part["approved"], part["rounds"], part["epsilon"]) == (True, [[1, 3]], 3)
    assert part["datasets"][0]["fingerprint"] == dataset().fingerprint
    assert "org3: approved; rounds 1-3; spent epsilon 3; in the released mean" in str(found)
    assert sum(line.startswith("Verified") for line in str(found).splitlines()) == 1


def test_saving_again_keeps_the_provenance_and_changing_a_weight_loses_it(export):
    model = export.parent / "model"
    tensors = load(model.read_bytes())
    model.write_bytes(save(tensors, metadata={"format": "pt"}))
    assert verify_model(model, export).ok
    tensors["bias"][0] += 1e-6
    for content in (save(tensors), b"", b"not a model"):
        model.write_bytes(content)
        found = verify_model(model, export)
        assert (found.ok, found.audit.ok) == (False, True)
        assert str(found).startswith("NOT verified")


def test_a_failed_audit_verifies_nothing(export):
    model = export.parent / "model"
    assert not verify_model(model, export, head="0" * 64).ok
    (export / "objects" / object_name(verify_model(model, export).model)).unlink()
    assert "fails its audit" in str(verify_model(model, export))


@pytest.mark.parametrize("marked", [False, True])
def test_a_release_that_was_not_recomputed_is_not_verified(export, marked):
    shutil.rmtree(export / "objects")
    if marked:
        (export / "objects").mkdir()
        for job in "first", "second":
            (export / "objects" / f"{job}.withheld").touch()
    found = verify_model(export.parent / "model", export)
    assert not found.ok
    assert str(found).startswith("NOT verified: second co-signed")


def test_a_false_release_spoils_only_the_models_that_descend_from_it(keys_folder, tmp_path):
    history = History(keys_folder)
    junk = history.start("junk")
    history.train(junk)
    false = history.release(junk, model=history.tensor())
    models = {
        "apart": history.complete("apart"),
        "heir": history.complete("heir", initial=false, start_from="junk"),
    }
    export, verdicts = history.export(tmp_path / "export"), {}
    for name, digest in models.items():
        (tmp_path / name).write_bytes(history.tensors[digest])
        verdicts[name] = verify_model(tmp_path / name, export).ok
    assert verdicts == {"apart": True, "heir": False}


def test_a_job_that_releases_anothers_model_again_is_not_its_origin(keys_folder, tmp_path):
    history = History(keys_folder)
    copy = history.start("copy")
    model = history.complete("origin")
    history.commit(*(history.update(copy, copy.final_slot(org), model) for org in copy.participants))
    assert history.release(copy) == model
    (tmp_path / "model").write_bytes(history.tensors[model])
    found = verify_model(tmp_path / "model", history.export(tmp_path / "export"))
    assert (found.ok, [job.name for job in found.releases]) == (True, ["origin", "copy"])


def test_a_missing_model_file_is_bad_input(export):
    with pytest.raises(InputError, match="no model file"):
        verify_model(export.parent / "absent", export)
