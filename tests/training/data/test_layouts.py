"""The same labels, laid out as each tool exports them, give the same data set."""

import json

import numpy as np
import pytest
from PIL import Image

from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_training.data.dataset import DataSource, fingerprint, read_dataset, read_split

BOX = [[0.1, 0.2, 0.3, 0.6]]
YOLO = "0 0.2 0.4 0.2 0.4\n"
VOC = """<annotation verified="yes">
<filename>elsewhere.jpg</filename><size><width>200</width><height>100</height></size>
<object><name>nut</name><difficult>0</difficult>
<bndbox><xmin>20</xmin><xmax>60.0</xmax><ymin>20</ymin><ymax>60</ymax></bndbox></object>
</annotation>"""


def coco(*names, **changes):
    file = {
        "categories": [{"id": 0, "name": "project"}, {"id": 1, "name": "nut"}],
        "images": [{"id": n, "file_name": name, "width": 200, "height": 100} for n, name in enumerate(names)],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [20, 20, 40, 40]} | changes for n in range(len(names))
        ],
    }
    return json.dumps(file, indent=1)


def labelme(*shapes, **changes):
    shapes = shapes or [{"shape_type": "rectangle", "points": [[60, 60], [20, 20]]}]
    file = {"version": "5.5.0", "flags": {}, "imagePath": "..\\a.jpg", "imageWidth": 200, "imageHeight": 100}
    return json.dumps(
        file | {"shapes": [{"label": "nut", "group_id": None} | each for each in shapes]} | changes
    )


@pytest.fixture
def folder(tmp_path):
    """Writes files from {name: text}, where None is a picture."""

    def write(files, **options):
        for number, (name, text) in enumerate(files.items()):
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                Image.fromarray(np.random.default_rng(number).integers(0, 255, (10, 20, 3), np.uint8)).resize(
                    (200, 100)
                ).save(path)
            else:
                path.write_text(text)
        return DataSource(tmp_path, **options)

    return write


def pictures(*names):
    return dict.fromkeys(names)


SPLIT = {
    "Roboflow YOLO": pictures("train/images/a.jpg", "valid/images/b.jpg", "test/images/c.jpg")
    | dict.fromkeys(("train/labels/a.txt", "valid/labels/b.txt", "test/labels/c.txt"), YOLO)
    | {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: ['nut']",
        "README.roboflow.txt": "x",
    },
    "Roboflow VOC": pictures("train/a.jpg", "valid/b.jpg") | {"train/a.xml": VOC, "valid/b.xml": VOC},
    "Roboflow COCO": pictures("train/a.jpg", "valid/b.jpg")
    | {"train/_annotations.coco.json": coco("a.jpg"), "valid/_annotations.coco.json": coco("b.jpg")},
    "CVAT YOLO": pictures("obj_Train_data/a.jpg", "obj_Validation_data/b.jpg")
    | dict.fromkeys(("obj_Train_data/a.txt", "obj_Validation_data/b.txt"), YOLO)
    | {"obj.names": "nut", "Train.txt": "data/obj_Train_data/a.jpg", "obj.data": "classes = 1"},
    "CVAT Ultralytics": pictures("images/Train/a.jpg", "images/Validation/b.jpg")
    | dict.fromkeys(("labels/Train/a.txt", "labels/Validation/b.txt"), YOLO)
    | {"data.yaml": "Train: Train.txt\nnames: {0: nut}", "Train.txt": "data/images/Train/a.jpg"},
    "CVAT VOC": pictures("JPEGImages/a.jpg", "JPEGImages/b.jpg")
    | {"Annotations/a.xml": VOC, "Annotations/b.xml": VOC, "labelmap.txt": "nut:0,0,0::"}
    | {
        "ImageSets/Main/train.txt": "a\r\n",
        "ImageSets/Main/val.txt": "b",
        "ImageSets/Main/trainval.txt": "a\nb",
    },
    "COCO": pictures("train2017/a.jpg", "val2017/b.jpg")
    | {
        "annotations/instances_train2017.json": coco("a.jpg"),
        "annotations/instances_val2017.json": coco("b.jpg"),
    },
    "COCO split by file alone": pictures("images/a.jpg", "images/b.jpg")
    | {"annotations/train.json": coco("a.jpg"), "annotations/val.json": coco("b.jpg")},
    "data.yaml over the standard names": pictures(
        "images/train/a.jpg", "images/test/b.jpg", "images/valid/c.jpg"
    )
    | dict.fromkeys(("labels/train/a.txt", "labels/test/b.txt", "labels/valid/c.txt"), YOLO)
    | {"data.yaml": "train: [C:\\set\\images\\train]\nval: images/test\nnames: [nut]"},
    "lists over the standard names": pictures("images/train/a.jpg", "images/train/b.jpg")
    | dict.fromkeys(("labels/train/a.txt", "labels/train/b.txt"), YOLO)
    | {"train.txt": "./images/train/a.jpg", "val.txt": "./images/train/b.jpg"},
    "suffixed folders": pictures("train_images/a.jpg", "val_images/b.jpg")
    | dict.fromkeys(("train_labels/a.txt", "val_labels/b.txt"), YOLO)
    | {"camera.yaml": "fx: 900"},
    "own folder names": pictures("images/first/a.jpg", "images/later/b.jpg")
    | dict.fromkeys(("labels/first/a.txt", "labels/later/b.txt"), YOLO)
    | {"data.yaml": "train: images/first\nval: images/later\nnames: [nut]"},
}
UNSPLIT = {
    "LabelMe": pictures("a.jpg", "b.jpg")
    | {"a.json": labelme(), "b.json": labelme({"shape_type": "circle", "points": [[40, 40], [52, 56]]})},
    "LabelMe, with a nut in two parts": pictures("a.jpg", "b.jpg")
    | {
        "json/a.json": labelme({"points": [[20, 30], [40, 20], [60, 60]]}),
        "json/b.json": labelme(
            {"shape_type": "polygon", "group_id": 0, "points": [[20, 20], [30, 20], [25, 50]]},
            {"shape_type": "polygon", "group_id": 0, "points": [[50, 30], [60, 30], [55, 60]]},
        ),
    },
    "LabelImg YOLO": pictures("a.jpg", "b.JPG", "todo.jpg")
    | dict.fromkeys(("a.txt", "b.txt"), "2" + YOLO[1:])
    | {"classes.txt": "dog\r\nperson\r\nnut\r\n", "._a.txt": "\0", "notes.txt": "row 4"},
    "LabelImg VOC, saved elsewhere": pictures("photos/a.jpg", "photos/b.jpg")
    | {"saved/a.xml": VOC, "saved/b.xml": "\ufeff" + VOC.replace(">200<", ">0<")},
    "Label Studio YOLO": pictures("images/a.jpg", "images/b.jpg")
    | dict.fromkeys(("labels/a.txt", "labels/b.txt"), YOLO)
    | {"classes.txt": "nut\n", "notes.json": '{"categories": []}'},
    "Label Studio COCO": pictures("images/a.jpg", "images/b c.jpg")
    | {"result.json": coco("images\\a.jpg", "/data/upload/1/b%20c.jpg")},
    "Label Studio YOLO, with the original pictures": pictures("a.jpg", "b.jpg")
    | dict.fromkeys(("labels/0f19aa2a-a.txt", "labels/77c1e0d3-b.txt"), YOLO),
    "COCO, with pictures from macOS": pictures("a.jpg", "bu\u0308.jpg")
    | {"x.json": coco("a.jpg", "b\xfc.jpg")},
    "VOC, with pictures from macOS": pictures("a.jpg", "bu\u0308.jpg") | {"a.xml": VOC, "b\xfc.xml": VOC},
    "COCO beside another task's file": pictures("a.jpg", "b.jpg")
    | dict.fromkeys(("instances_default.json", "captions_default.json"), coco("a.jpg", "b.jpg")),
    "CVAT COCO": pictures("images/default/a.jpg", "images/default/b.jpg")
    | {"annotations/instances_default.json": coco("a.jpg", "b.jpg")},
}


@pytest.mark.parametrize("tool", SPLIT | UNSPLIT)
def test_each_tools_export(folder, tool):
    data = read_dataset(folder((SPLIT | UNSPLIT)[tool]))
    assert data.classes == ("walnut",)
    [train], [val] = data.train, data.val.examples
    assert (train.path.stem, val.path.stem[0]) == ("a", "b")
    np.testing.assert_allclose([train.boxes, val.boxes], [BOX, BOX], atol=1e-6)


def test_the_same_names_in_two_splits_keep_their_own_labels(folder):
    files = pictures("images/train/0.jpg", "images/val/0.jpg")
    files |= {"train.json": coco("0.jpg"), "val.json": coco("0.jpg", bbox=[0, 0, 20, 10])}
    data = read_dataset(folder(files))
    assert "val" in data.val.examples[0].path.parts
    np.testing.assert_allclose(data.val.examples[0].boxes, [[0, 0, 0.1, 0.1]])


def test_classes_are_kept_or_merged(folder):
    files = pictures("a.jpg", "b.jpg") | {
        "a.xml": VOC.replace("nut", "B2"),
        "b.xml": VOC.replace("nut", "A1"),
    }
    kept, merged = (read_split(folder(files, merge_classes=merge), "all") for merge in (False, True))
    assert (kept.classes, [e.class_ids[0] for e in kept.examples]) == (("A1", "B2"), [1, 0])
    assert (merged.classes, [e.class_ids[0] for e in merged.examples]) == (("walnut",), [0, 0])


def test_attributes_become_tags(folder):
    attributes = {"occluded": True, "rotation": 0.0, "light": "back"}
    source = folder(pictures("a.jpg") | {"x.json": coco("a.jpg", attributes=attributes)})
    assert read_split(source, "all").examples[0].box_tags == (("occluded", "light=back"),)


def test_labelmes_flags_become_tags(folder):
    shape = {
        "shape_type": "rectangle",
        "points": [[20, 20], [60, 60]],
        "flags": {"hidden": True, "ripe": False},
    }
    source = folder(pictures("a.jpg") | {"a.json": labelme(shape, flags={"backlit": True})})
    [example] = read_split(source, "all").examples
    assert (example.tags, example.box_tags) == (("backlit",), (("hidden",),))


@pytest.mark.parametrize("suffix", ["json", "xml"])
@pytest.mark.parametrize(
    ("degrees", "box"), [(90, (40, 20, 60, 60)), (180, (30, 30, 70, 50)), (330, (27.68, 21.34, 72.32, 58.66))]
)
def test_a_box_that_was_rotated_in_cvat(folder, suffix, degrees, box):
    voc = VOC.replace("20</xmin><xmax>60.0", "30</xmin><xmax>70").replace(
        "20</ymin><ymax>60", "30</ymin><ymax>50"
    )
    attribute = (
        f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    )
    texts = {
        "json": coco("a.jpg", bbox=[30, 30, 40, 20], attributes={"rotation": degrees}),
        "xml": voc.replace("</object>", f"{attribute}</object>"),
    }
    [example] = read_split(folder(pictures("a.jpg") | {f"a.{suffix}": texts[suffix]}), "all").examples
    np.testing.assert_allclose(example.boxes * (200, 100, 200, 100), [box], atol=0.01)
    assert example.box_tags == ((),)


@pytest.mark.parametrize(
    "files",
    [
        {"images/val/DJI_001.JPG": None, "labels/val/dji_001.txt": YOLO},
        {"val/DJI_001.JPG": None, "val/dji_001.xml": VOC},
        {"DJI_001.JPG": None, "val.json": coco("dji_001.jpg")},
        {"DJI_001.JPG": None, "dji_001.json": labelme(), "val.txt": "dji_001.jpg"},
    ],
)
def test_names_match_whatever_their_case(folder, files):
    [example] = read_split(folder(files | {"tags.csv": "picture,light\ndji_001.jpg,back"}), "val").examples
    np.testing.assert_allclose(example.boxes, BOX, atol=1e-6)
    assert example.tags == ("light=back",)


def test_names_that_differ_only_in_case_keep_their_own_labels(folder):
    files = pictures("A.jpg", "a.jpg", "B.jpg") | {"A.txt": "", "a.txt": YOLO, "B.txt": "", "b.txt": YOLO}
    examples = read_split(folder(files), "all").examples
    assert {each.path.stem: len(each.boxes) for each in examples} == {"A": 0, "B": 0, "a": 1}


def test_only_a_runs_folder_is_passed_over(folder):
    files = pictures("gate/a.jpg", "run/scenes/b.jpg") | {"gate/a.txt": YOLO, "run/scenes/b.txt": YOLO}
    source = folder(files | dict.fromkeys(("gate/lock", "run/lock", "run/supply.lock"), ""))
    assert [each.path.stem for each in read_split(source, "all").examples] == ["a"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("picture,light\r\na.jpg,contre-journée\r\n", "cp1252"),
        ("light,picture\ncontre-journée,a.jpg\n", "utf-8"),
        ("picture\tlight\r\na.jpg\tcontre-journée\r\n", "utf-16"),
        ('Row 4, east\n\npicture;light;\n;;\na.jpg; "Contre-journe\u0301e";\n', "utf-8-sig"),
    ],
)
def test_tags_as_spreadsheets_save_them(folder, text, encoding):
    source = folder(pictures("a.jpg") | {"a.txt": YOLO})
    (source.root / "tags.csv").write_bytes(text.encode(encoding))
    assert read_split(source, "all").examples[0].tags == ("light=contre-journée",)


def test_several_formats_need_a_choice(folder):
    files = pictures("a.jpg") | {"a.xml": VOC, "a.txt": "0 0.5 0.5 1 1"}
    with pytest.raises(WalnutError, match=r"yolo and voc.*--format"):
        read_split(folder(files), "all")
    np.testing.assert_allclose(read_split(folder(files, format="voc"), "all").examples[0].boxes, BOX)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_without_the_exif_rotation_are_turned_with_the_picture(tmp_path, orientation, suffix):
    pixels, exif = np.zeros((100, 200, 3), np.uint8), Image.Exif()
    pixels[20:60, 20:60], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", exif=exif)
    (tmp_path / "a.xml").write_text(VOC)
    [example] = read_split(DataSource(tmp_path), "all").examples
    x1, y1, x2, y2 = (example.boxes[0] * (100, 200, 100, 200)).round().astype(int)
    assert read_image(example.path)[y1:y2, x1:x2].mean() > 240


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.xml": VOC.replace("60.0", "6,0")}, r"a.xml:4: <xmax> must be a number"),
        ({"a.xml": VOC.replace("<ymin>20</ymin>", "")}, r"a.xml:3: .*no <bndbox/ymin>"),
        ({"a.xml": VOC.replace("nut", "")}, r"a.xml:3: .*no <name>"),
        ({"a.xml": VOC[:-5]}, r"a.xml:5: not valid"),
        ({"a.xml": VOC.replace(">100<", ">400<")}, "labelled as 200x400"),
        ({"a.xml": VOC.replace("60.0", "900")}, r"a.xml:3: .*outside"),
        ({"x.json": coco("a.jpg")[:-30]}, r"x.json:\d\d: not valid JSON"),
        ({"x.json": coco("a.jpg", bbox=[1, 2, 3])}, r"x.json: 'annotations.0.bbox': too few"),
        ({"x.json": coco("a.jpg", bbox=[0.1, 0.2, 0.3, 0.4])}, "annotations.0: .*must be pixels"),
        ({"x.json": coco("a.jpg", category_id=7)}, "annotations.0: no category"),
        ({"x.json": coco("a.jpg"), "y.json": coco("a.jpg")}, "labelled twice"),
        (
            {"annotations/instances_default.json": coco("a.jpg"), "result.json": coco("a.jpg")},
            "labelled twice",
        ),
        ({"a.txt": YOLO, "train.txt": "a", "val.txt": "a"}, "listed in both"),
        ({"a.txt": YOLO, "tags.csv": "a.jpg,back"}, "tags.csv:1: the first row"),
        ({"a.txt": YOLO, "obj_train_data/a.txt": YOLO}, "labelled twice"),
        ({"a.txt": YOLO, "tags.CSV": "Row 4,,\npicture,,x"}, "tags.CSV:2: the first row"),
        ({"a.txt": YOLO}, "one photograph"),
        ({"a.json": '{"camera": "DJI"}'}, "no labels"),
        (
            {"a.json": labelme({"shape_type": "point", "points": [[9, 9]]})},
            "shapes.0: this point gives no box",
        ),
        ({"a.json": labelme({"points": [[9]]})}, "a.json: 'shapes.0.points.0': too few"),
        ({"a.json": labelme(imageHeight=400)}, "labelled as 200x400"),
        ({"x.json": coco("a.jpg", attributes={"rotation": "left"})}, "annotations.0.attributes.rotation"),
    ],
)
def test_faults_name_their_place(folder, files, words):
    with pytest.raises(WalnutError, match=words):
        read_dataset(folder(pictures("a.jpg") | files))


def test_lists_tell_namesakes_apart_and_vouch_for_pictures_without_labels(folder):
    files = pictures("100/x.jpg", "101/x.jpg", "101/bare.jpg") | {"100/x.xml": VOC, "101/x.xml": VOC}
    data = read_dataset(
        folder(files | {"train.txt": "./100/x.jpg", "val.txt": "./101/x.jpg\n./101/bare.jpg"})
    )
    assert [(e.path.parent.name, len(e.boxes)) for e in data.train + data.val.examples] == [
        ("100", 1),
        ("101", 0),
        ("101", 1),
    ]


def test_another_folder_of_the_standard_layout_is_never_trained_on(folder):
    splits = ("train", "val", "frames")
    files = pictures(*(f"images/{s}/{s}1.jpg" for s in splits)) | {
        f"labels/{s}/{s}1.txt": YOLO for s in splits
    }
    source = folder(files | {"train.txt": "train1"})
    assert [len(read_split(source, split).examples) for split in (*splits, "all")] == [1, 1, 1, 3]


def test_label_studio_gives_the_stored_size_with_upright_boxes(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    file = json.loads(coco("a.jpg", bbox=[10, 40, 20, 80])) | {"info": {"contributor": "Label Studio"}}
    (tmp_path / "result.json").write_text(json.dumps(file))
    np.testing.assert_allclose(read_split(DataSource(tmp_path), "all").examples[0].boxes, BOX, atol=1e-6)


def test_names_that_are_not_utf8_can_be_recorded(folder):
    top = "set\udcba"
    files = pictures(f"{top}/a\udcba.jpg", f"{top}/b.jpg") | dict.fromkeys(
        (f"{top}/a\udcba.txt", f"{top}/b.txt"), YOLO
    )
    data = read_dataset(DataSource(folder(files).root / top))
    assert data.name == r"set\xba"
    assert fingerprint(data.train) != fingerprint(data.val.examples)
