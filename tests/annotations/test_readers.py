"""Each format's files, as its tools write them. The object is the box from x = 20, y = 10 to x = 50, y = 30."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

import gpuinvariants as gi
from gpuinvariants.io.annotations.directories import has_annotations
from gpuinvariants.learning.labelled_inputs import open_labelled_inputs

BOX = (9.5, 19.5, 29.5, 49.5)
CORNERS = [[20, 10], [50, 10], [50, 30], [20, 30]]
YOLO_LINE = f"1 {35 / 80} {20 / 60} {30 / 80} {20 / 60}"
YOLO_CORNERS = " ".join(f"{x / 80} {y / 60}" for x, y in CORNERS)


def format_coco(*annotations, file_name="a.png", width=80, height=60):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": file_name, "width": width, "height": height}],
            "categories": [{"id": 3, "name": "alnus"}],
            "annotations": [{"id": 41, "image_id": 7, "category_id": 3, **entry} for entry in annotations],
        }
    )


def format_voc(box=(21, 11, 50, 30), extra="", name="alnus", width=80):
    corners = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return (
        f"<annotation verified='yes'><filename>old.jpg</filename><size><width>{width}</width><height>60</height></size>"
        f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object></annotation>"
    )


def format_labelme(*shapes):
    shapes = [{"label": "alnus", "group_id": None, **shape} for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": "..\\images\\a.png", "imageHeight": 60, "imageWidth": 80})


def create_feature(classification, geometry_type="Polygon", coordinates=(CORNERS,)):
    properties = {"objectType": "annotation"} | ({"classification": classification} if classification else {})
    return {
        "type": "Feature",
        "geometry": {"type": geometry_type, "coordinates": coordinates},
        "properties": properties,
    }


def format_geojson(*features):
    return json.dumps({"type": "FeatureCollection", "features": features})


BBOX = {"bbox": [20, 10, 30, 20]}
CLASSES = {"classes.txt": "betula\nalnus\n"}
BOX_FILES = {
    "coco bbox": {"c.json": format_coco(BBOX | {"segmentation": []})},
    "coco polygon": {"c.json": format_coco({"segmentation": [np.ravel(CORNERS).tolist()]})},
    "coco run lengths": {"c.json": format_coco({"segmentation": {"counts": [1210, *[20, 40] * 29, 20, 1830]}})},
    # From pycocotools, for a mask in two parts.
    "coco compressed": {
        "c.json": format_coco(
            {"segmentation": {"counts": "jU1d0X100000000^Ob000b0^O000000000000000000000000F:00000000000000000ng1"}}
        )
    },
    "coco windows path": {"c.JSON": "\ufeff" + format_coco(BBOX, file_name="D:\\Scans\\A.PNG")},
    "coco utf-16": {"c.json": format_coco(BBOX).encode("utf-16")},
    "yolo box": {"labels/a.txt": YOLO_LINE, **CLASSES},
    "yolo beside the image": {"images/A.TXT": f"\ufeff{YOLO_LINE} 0.93\r\n\r\n", "obj.names": "\ufeffbetula\r\nalnus"},
    "yolo segment": {"labels/a.txt": f"1 {YOLO_CORNERS}", "data.yaml": "names: [no, alnus]"},
    "yolo pose": {"labels/a.txt": f"{YOLO_LINE} 0.1 0.1", "d.yml": "kpt_shape: [1, 2]\nnames:\n  1: alnus"},
    "voc": {"Annotations/a.xml": format_voc()},
    "voc decimals": {"Annotations/a.xml": format_voc((20.0, 10.0, 50.0, 30.0), width=0)},
    "labelme rectangle": {"a.json": format_labelme({"shape_type": "rectangle", "points": [[50, 10], [20, 30]]})},
    "labelme polygon": {"a.json": format_labelme({"points": CORNERS})},
    "labelme parts": {
        "a.json": format_labelme(
            {"shape_type": "rectangle", "points": [[20, 10], [25, 30]], "group_id": 0},
            {"shape_type": "rectangle", "points": [[45, 10], [50, 30]], "group_id": 0},
        )
    },
    "qupath name": {"a.png.geojson": format_geojson(create_feature({"name": "alnus"}))},
    "qupath list": {"a_annotations.json": json.dumps([create_feature({"names": ["alnus"]})])},
    "qupath speck": {
        "a.geojson": format_geojson(create_feature("alnus", "MultiPolygon", [[CORNERS], [[[1, 1], [2, 1], [2, 2]]]]))
    },
    "two formats that agree": {"c.json": format_coco(BBOX), "labels/a.txt": YOLO_LINE, **CLASSES},
}


@pytest.mark.parametrize("case", BOX_FILES)
def test_every_spelling_gives_the_same_box(case, read_fields):
    (field,) = read_fields({"images/a.png": None, **BOX_FILES[case]})
    assert field.labels.tolist() == ["alnus"]
    np.testing.assert_allclose(field.boxes, [BOX], atol=1e-6)
    assert field.radii[0] == pytest.approx(600**0.5 / 2)
    assert not field.is_ignored.any()


@pytest.mark.parametrize(
    "files",
    [
        {"c.json": format_coco({"bbox": [0, 0, 0, 0], "keypoints": [35, 20, 2, 0, 0, 0]})},
        {"a.json": format_labelme({"shape_type": "point", "points": [[35, 20]]})},
        {"a.geojson": format_geojson(create_feature("alnus", "Point", [35, 20]))},
        {"a.geojson": format_geojson(create_feature("alnus", "MultiPoint", [[35, 20]]))},
    ],
)
def test_point_has_no_radius(files, read_fields):
    (field,) = read_fields({"a.png": None, **files})
    assert field.centres.tolist() == [[19.5, 34.5]]
    assert np.isnan(field.radii).all()


def test_circle_has_its_radius(read_fields):
    shape = {"shape_type": "circle", "points": [[35, 20], [38, 24]]}
    (field,) = read_fields({"a.png": None, "a.json": format_labelme(shape)})
    np.testing.assert_allclose([*field.centres[0], *field.radii], [19.5, 34.5, 5])


def test_box_is_clipped_to_its_image(read_fields):
    (field,) = read_fields({"a.png": None, "c.json": format_coco({"bbox": [70, -4, 20, 14]})})
    assert field.boxes.tolist() == [[-0.5, 69.5, 9.5, 79.5]]


@pytest.mark.parametrize(
    "files",
    [
        {"c.json": format_coco(BBOX | {"iscrowd": 1})},
        {"a.json": format_labelme({"label": "__ignore__", "points": CORNERS})},
        {"a.geojson": format_geojson(create_feature({"name": "Ignore*"}))},
    ],
)
def test_crowd_is_an_unannotated_area(files, read_fields):
    (field,) = read_fields({"a.png": None, **files})
    assert field.objects == ()
    assert field.find_unannotated_points(np.array([[20.0, 45], [45, 20]])).tolist() == [True, False]


def test_difficult_object_is_ignored(read_fields):
    (field,) = read_fields({"a.png": None, "a.xml": format_voc(extra="<difficult>1</difficult>")})
    assert field.is_ignored.tolist() == [True]


def test_unclassified_objects_are_ignored_unless_all_are_unclassified(read_fields):
    (field,) = read_fields({"a.png": None, "a.geojson": format_geojson(create_feature(None))})
    assert (field.labels.tolist(), field.is_ignored.tolist()) == (["particle"], [False])
    (field,) = read_fields({"a.geojson": format_geojson(create_feature(None), create_feature("x", "Point", [70, 50]))})
    assert field.is_ignored.tolist() == [True, False]


def test_unclassified_outline_around_objects_limits_the_annotated_area(read_fields):
    features = create_feature(None), create_feature("alnus", "Point", [35, 20])
    (field,) = read_fields({"a.png": None, "a.geojson": format_geojson(*features)})
    assert field.labels.tolist() == ["alnus"]
    assert field.find_unannotated_points(np.array([[20.0, 45], [45, 20]])).tolist() == [False, True]


def test_classes_in_another_letter_case_take_the_most_frequent_spelling(read_fields):
    files = {
        f"{stem}.xml": format_voc(name=name) for stem, name in zip("abc", ("ALNUS", "Alnus ", "Alnus"), strict=True)
    }
    fields = read_fields({"a.png": None, "b.PNG": None, "c.jpg": None, **files})
    assert [field.labels.tolist() for field in fields] == [["Alnus"]] * 3


def test_image_without_an_annotation_file_is_reported_and_not_empty(read_fields, caplog):
    fields = read_fields({"a.png": None, "b.png": None, "c.png": None, "a.txt": YOLO_LINE, "b.txt": "", **CLASSES})
    assert [(field.paths[0].name, len(field.objects)) for field in fields] == [("a.png", 1), ("b.png", 0)]
    assert "left out: c.png" in caplog.text


COCO_SPLITS = {
    "train2017/a.png": None,
    "val2017/a.png": None,
    "annotations/instances_train2017.json": format_coco(BBOX),
    "annotations/instances_val2017.json": format_coco(),
}
YOLO_SPLITS = {
    "images/train/a.png": None,
    "images/val/a.png": None,
    "labels/train/a.txt": YOLO_LINE,
    "labels/val/a.txt": "",
    "data.yaml": "names: [betula, alnus]",
}
ROBOFLOW_SPLITS = {
    "train/images/a.png": None,
    "valid/images/a.png": None,
    "train/labels/a.txt": YOLO_LINE,
    "valid/labels/a.txt": "",
    "data.yaml": "names: [betula, alnus]",
}


@pytest.mark.parametrize(
    ("files", "training_input"),
    [(COCO_SPLITS, "annotations/instances_train2017.json"), (YOLO_SPLITS, "images/train"), (ROBOFLOW_SPLITS, "train")],
)
def test_splits_with_equal_file_names_are_read_together_or_alone(files, training_input, read_fields):
    training_field, validation_field = read_fields(files)
    assert (len(training_field.objects), len(validation_field.objects)) == (1, 0)
    assert "val" in str(validation_field.paths[0].parts[-3:])
    assert [field.paths for field in read_fields({}, training_input)] == [training_field.paths]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c.json": format_coco(BBOX, file_name="b.png")}, r"c\.json, image 7: .*'b\.png' is missing"),
        ({"c.json": format_coco({"bbox": [90, 10, 5, 5]})}, r"c\.json, annotation 41: .* outside a\.png"),
        ({"c.json": format_coco({"bbox": [9, 10, -5, 5]})}, r"c\.json, annotation 41: .*negative"),
        ({"c.json": format_coco(BBOX | {"category_id": 0})}, r"c\.json, annotation 41: .*category_id 0"),
        ({"c.json": format_coco(BBOX | {"image_id": 8})}, r"c\.json, annotation 41: .*image_id 8"),
        ({"c.json": format_coco(BBOX, width=160, height=120)}, r"c\.json, image 7: .*160 x 120.*resized"),
        ({"c.json": format_coco(BBOX, width=60, height=80)}, r"c\.json, image 7: .*EXIF"),
        ({"c.json": format_coco(BBOX)[:-9]}, r"c\.json: .*line 1 column"),
        (
            {"a.txt": f"{YOLO_LINE}\n2 0.5 0.5 0.1 0.1", **CLASSES},
            r"a\.txt, line 2: .*index 2 is not in .*classes\.txt",
        ),
        ({"a.txt": "1 35 20 30 20", **CLASSES}, r"a\.txt, line 1: .* outside a\.png"),
        ({"a.txt": "1 0.5 0.5 0.1", **CLASSES}, r"a\.txt, line 1: it has 3 numbers"),
        ({"a.txt": "1 0.5 nan 0.1 0.1", **CLASSES}, r"a\.txt, line 1: .*finite"),
        ({"b.txt": YOLO_LINE, **CLASSES}, r"b\.txt: .*'b' is missing"),
        ({"a.txt": YOLO_LINE}, r"no class names"),
        ({"a.txt": YOLO_LINE, "classes.txt": "betula\n\nalnus"}, r"classes\.txt: line 2 is empty"),
        ({"a.txt": YOLO_LINE, "data.yaml": "names: [alnus, betula]", **CLASSES}, r"classes\.txt and .*data\.yaml"),
        ({"a.txt": YOLO_LINE, "data.yaml": "names: [alnus"}, r"data\.yaml: .*line 1"),
        ({"a.xml": format_voc((90, 11, 99, 30))}, r"a\.xml, object 1: .* outside"),
        ({"a.xml": format_voc(name="")}, r"a\.xml, object 1: 'name' is missing"),
        ({"a.xml": format_voc()[:-5]}, r"a\.xml: .*line 1"),
        ({"a.json": format_labelme({"shape_type": "line", "points": CORNERS[:2]})}, r"a\.json, shape 1: a 'line'"),
        ({"b.geojson": format_geojson()}, r"b\.geojson: .*'b' is missing"),
        ({"a.geojson": format_geojson(create_feature("x", "Point", [81, 5]))}, r"a\.geojson, feature 1: .* outside"),
        ({"a.xml": format_voc(), "c.json": format_coco()}, r"c\.json and .*a\.xml give different annotations"),
        ({"a.txt": YOLO_LINE, "a.jpg": None, **CLASSES}, r"a\.txt: .*could be .*a\.jpg or .*a\.png"),
    ],
)
def test_error_names_the_file_and_the_entry(files, message, read_fields):
    with pytest.raises(gi.InputError, match=message):
        read_fields({"a.png": None, **files})


def test_external_xml_entity_is_not_loaded(read_fields, tmp_path):
    doctype = f'<!DOCTYPE annotation [<!ENTITY name SYSTEM "{(tmp_path / "name.dat").as_uri()}">]>'
    with pytest.raises(gi.InputError, match="undefined entity"):
        read_fields({"a.png": None, "name.dat": "alnus", "a.xml": doctype + format_voc(name="&name;")})


def test_class_directories_with_other_files_are_not_annotations(write_files):
    files = {
        "alnus/a.png": None,
        "alnus/a.txt": "From slide 4",
        "alnus/a.json": '{"exposure": 3}',
        "alnus/a.xml": "<metadata><size>3</size></metadata>",
        "sizes.txt": "1 2.5 3.5 4.5 5.5",
    }
    assert not has_annotations(write_files(files))


def test_fields_without_any_annotation_file_are_not_a_class(write_files):
    directory = write_files({"images/a.png": None})
    with (
        pytest.raises(gi.InputError, match=r"a\.png has no annotation file"),
        open_labelled_inputs(directory, gi.Reading()),
    ):
        pass


def get_group_indices(fields):
    groups = [field.group for field in fields]
    return [groups.index(group) for group in groups]


def create_yolo_files(lines_by_stem):
    images = {f"{stem}.png": None for stem in lines_by_stem}
    return images | {f"{stem}.txt": line for stem, line in lines_by_stem.items()} | CLASSES


@pytest.mark.parametrize(
    ("stems", "group_by", "expected"),
    [
        (["a_0_576", "a_576_0", "b_0_0"], None, [0, 0, 2]),
        (["a_z1", "a_z2", "b_z1"], None, [0, 0, 2]),
        (["img_2024_1", "img_2024_2", "img_2024_3"], None, [0, 1, 2]),
        (["monday/a", "monday/b", "tuesday/c"], None, [0, 0, 2]),
        (["train/a", "train/b", "val/c"], None, [0, 1, 2]),
        (["a1", "a2", "b1"], r"\d", [0, 1, 0]),
    ],
)
def test_groups_follow_names_and_subdirectories(stems, group_by, expected, read_fields):
    assert get_group_indices(read_fields(create_yolo_files(dict.fromkeys(stems, "")), group_by=group_by)) == expected


def test_focus_planes_are_grouped_by_their_objects(read_fields):
    lines = {"Snap-1": "0 0.2 0.2 0.1 0.1", "Snap-2": "0 0.21 0.2 0.1 0.1", "Snap-3": "0 0.7 0.2 0.1 0.1"}
    assert get_group_indices(read_fields(create_yolo_files(lines))) == [0, 0, 2]


def test_coordinates_refer_to_the_upright_image(read_fields, tmp_path):
    upright_pixels = np.zeros((60, 80), np.uint8)
    upright_pixels[10:30, 20:50] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright_pixels)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    (field,) = read_fields({"a.txt": YOLO_LINE, **CLASSES})
    bright_pixels = np.argwhere(gi.read(field.paths[0], backend="cpu").data[0, 0] > 128)
    np.testing.assert_allclose(field.centres[0], bright_pixels.mean(axis=0))
