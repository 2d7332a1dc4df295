import pytest

from walnut_edge.errors import WalnutError
from walnut_training.nets.weights import save_weights
from walnut_training.recipes.recipe import read_recipe, shipped_recipes
from walnut_training.train.preflight import check_recipe

STAGE = '[[stages]]\nname = "a"\nnetwork = "plain"\nepochs = 1\n'


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_builds(name):
    recipe = read_recipe(name)
    check_recipe(recipe, ("walnut",))
    assert name in [stage.name for stage in recipe.stages] or name == "paper"


def test_a_stage_overrides_defaults_key_by_key(tmp_path):
    defaults = "[defaults]\nbatch = 4\nepochs = 9\naugment = { harsh = 0.5, mosaic = 0.5 }\n"
    (tmp_path / "r.toml").write_text(defaults + STAGE + "augment = { mosaic = 0 }")
    [stage] = read_recipe(str(tmp_path / "r.toml")).stages
    assert (stage.batch, stage.epochs, stage.augment.harsh, stage.augment.mosaic) == (4, 1, 0.5, 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STAGE + "epoch = 2", "unknown key"),
        (STAGE + "crop_px = 100", "crop_px"),
        (STAGE + "start = 'gdad'", "either `network` or `start`"),
        (STAGE + STAGE, "same name"),
        (STAGE.replace('"a"', '"../a"'), "name"),
        (STAGE + "distil = { teacher = 'later' }", "later: neither a file"),
        (
            STAGE + STAGE.replace('"a"', '"b"').replace("plain", "gda") + "distil.teacher = 'a'",
            "different head",
        ),
        (STAGE + "augment.fruit_px = [200, 8]", "smaller size first"),
        (STAGE + "distil.teacher = 'a.onnx'", "exported model"),
        ("[defaults]\nepoch = 2\n" + STAGE, "defaults.epoch"),
        (STAGE + "variant.attention = 'se'", "variant of plain: unknown key"),
        (STAGE.replace("plain", "yolov8s") + "variant.dyhead_blocks = 1", "needs the bifpn"),
        (STAGE.replace("plain", "w-yolo") + "prune_to_gflops = 5", "pruning cannot follow"),
        (STAGE + "prune_to_gflops = 1\nprune_to_ms = 1", "two budgets"),
        (STAGE + "blend_back = 0.5", "blend back only"),
        (STAGE + "prune_to_gflops = 5", "nothing to prune"),
        (STAGE + "prune_to_gflops = 0.001", "narrowest"),
    ],
)
def test_a_bad_recipe_is_refused_before_any_training(tmp_path, text, words):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(WalnutError, match=words):
        check_recipe(read_recipe(str(tmp_path / "r.toml")), ("walnut",))


def test_stages_do_not_replay_each_others_batches():
    assert [stage.seed for stage in read_recipe("paper").stages] == [0, 1, 2, 3]


def test_a_teacher_fills_in_labels_only_of_its_own_classes(untrained, tmp_path):
    save_weights(untrained(), weights := tmp_path / "t.safetensors")
    (tmp_path / "r.toml").write_text(f"{STAGE}augment.rendered = 0\nfill_labels.teacher = '{weights}'")
    recipe = read_recipe(str(tmp_path / "r.toml"))
    check_recipe(recipe, ("walnut",))
    with pytest.raises(WalnutError, match="finds walnut, but the data has near, far"):
        check_recipe(recipe, ("near", "far"))


def test_a_variant_grown_from_a_pruned_stage_can_be_pruned_again(tmp_path):
    grown = "name = 'b'\nstart = 'a'\nvariant.neck = 'pan'\nepochs = 1\nprune_to_gflops = 1.5"
    (tmp_path / "r.toml").write_text(f"{STAGE}prune_to_gflops = 1\n[[stages]]\n{grown}")
    check_recipe(read_recipe(str(tmp_path / "r.toml")), ("walnut",))
