import cv2

from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.read import read_folder


def test_the_service_collects_into_its_state_folder(launch, scene, tmp_path, until):
    cv2.imwrite(str(tmp_path / "tree.png"), scene((100, 100)))
    (tmp_path / "walnut.toml").write_text(
        "[capture]\nloop = true\n[collect]\nenabled = true\nmin_free_mb = 0\n"
    )
    options = ("--source", tmp_path / "tree.png", "--config", tmp_path / "walnut.toml")
    launch(*options, STATE_DIRECTORY=str(tmp_path / "state"))
    until(lambda: list(tmp_path.glob("state/collected/*.xml")))
    (draft,) = read_folder(DatasetFolder(tmp_path / "state/collected", "all", yolo=True)).drafts.values()
    assert (draft.model, len(draft.boxes)) == ("toy", 1)
