import pytest
from PIL import Image

from lookonce.errors import UsageError
from lookonce.training.datasets import read_dataset
from tests.labelled import COLOURS, HEIGHT, WIDTH, picture, voc_xml, write_pictures, write_voc


def assert_holds(dataset, seeds):
    assert dataset.labels == tuple(COLOURS)
    assert [example.path.name for example in dataset.examples] == [f"p.{seed:03}.png" for seed in seeds]
    for example, seed in zip(dataset.examples, seeds, strict=True):
        for (label, box, _), (true_label, (x1, y1, x2, y2)) in zip(example.objects, picture(seed)[1], strict=True):
            assert label == true_label
            assert box == pytest.approx((x1 / WIDTH, y1 / HEIGHT, x2 / WIDTH, y2 / HEIGHT))


@pytest.mark.parametrize("suffix", [".xml", ".txt"])
@pytest.mark.parametrize(
    ("pictures", "labels"),
    [
        ("images/train", "labels/train"),
        ("train/images", "train/labels"),
        ("train", "train"),
        ("images", "labels"),
        (".", "."),
    ],
)
def test_each_layout_gives_the_same_examples(tmp_path, pictures, labels, suffix):
    write_pictures(range(3), tmp_path / pictures, tmp_path / labels, suffix)
    (tmp_path / "classes.txt").write_text("\n".join(COLOURS))
    (tmp_path / pictures / "._p.000.png").write_text("what macOS leaves in an archive")
    assert_holds(read_dataset(tmp_path), range(3))


def test_a_split_is_only_its_own_pictures(tmp_path, monkeypatch):
    voc = write_voc(tmp_path / "voc", trainval=range(3), test=range(3, 6))
    assert_holds(read_dataset(voc, "test"), range(3, 6))
    with pytest.raises(UsageError, match="has no split val; it has test, trainval"):
        read_dataset(voc, "val")
    (voc / "mine.txt").write_text("JPEGImages/p.004.png\nJPEGImages/p.002.png\n")
    assert_holds(read_dataset(voc, "mine"), [4, 2])
    monkeypatch.chdir(tmp_path)
    (voc / "mine.txt").write_text("voc/JPEGImages/p.004.png\nvoc/JPEGImages/p.002.png\n")
    assert_holds(read_dataset(voc / "mine.txt"), [4, 2])


def test_files_as_people_save_them_read_the_same(tmp_path):
    write_pictures(range(2), tmp_path, tmp_path, ".txt")
    write_pictures([2], tmp_path, tmp_path, ".xml")
    txt, xml = tmp_path / "p.000.txt", tmp_path / "p.002.xml"
    txt.write_bytes(b"\xef\xbb\xbf\r\n" + txt.read_bytes().replace(b" ", b"\t ").replace(b"\n", b" # checked\r\n"))
    xml.write_text(voc_xml(picture(2)[1], size=(0, 0)).replace("<name>", "<name>\n "), encoding="utf-16")
    assert_holds(read_dataset(tmp_path, labels=tuple(COLOURS)), range(3))


def test_classes_without_names_are_numbers_and_an_empty_file_is_background(tmp_path):
    write_pictures([1, 2], tmp_path, tmp_path, ".txt")
    (tmp_path / "p.002.txt").write_text("")
    examples, labels = read_dataset(tmp_path)
    assert labels == ("0", "1", "2")
    assert [[each.label for each in example.objects] for example in examples] == [["1", "2"], []]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".txt", "0 .5 .5 .2", "line 1: expected class, x, y"),
        (".txt", "\n0 0,5 0,5 0,2 0,2", "line 2: a value is '0,5', not a number"),
        (".txt", "0 nan .5 .2 .2", "'nan', not a number"),
        (".txt", "3 .5 .5 .2 .2", "class 3 should be 0 to 2"),
        (".txt", "0 48 36 20 20", "not in pixels"),
        (".txt", "0 .5 .5 0 .2", "has no area"),
        (".xml", "<annotation><object>", "not valid XML"),
        (".xml", "<svg/>", "not a VOC annotation"),
        (".xml", voc_xml([("red", (50, 5, 10, 20))]), "object 1: the box has no area, or its corners are swapped"),
        (".xml", voc_xml([("red", (200, 5, 300, 20))]), "outside the picture"),
        (".xml", voc_xml([("pink", (5, 5, 20, 20))]), "'pink' is not among the labels"),
        (".xml", voc_xml([("red", (5, 5, 20, 20))]).replace("ymax", "y2"), "ymax is missing"),
        (".xml", voc_xml([], size=(640, 480)), "is for a picture of 640x480, but its picture shows as 96x72"),
    ],
)
def test_a_bad_label_is_named_by_file(tmp_path, suffix, content, message):
    write_pictures(range(3), tmp_path, tmp_path, suffix)
    (tmp_path / f"p.001{suffix}").write_text(content)
    with pytest.raises(UsageError, match=rf"p\.001\{suffix}.*{message}"):
        read_dataset(tmp_path, labels=tuple(COLOURS))


def test_every_problem_is_named_at_once(tmp_path, caplog):
    write_pictures(range(4), tmp_path, tmp_path, ".xml")
    (tmp_path / "p.000.xml").unlink()
    (tmp_path / "p.001.png").write_text("no picture")
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(picture(2)[0]).save(tmp_path / "p.002.png", exif=exif)
    with pytest.raises(UsageError, match="3 pictures or label files are bad"):
        read_dataset(tmp_path)
    for message, part in zip(
        caplog.messages, ["000.png has no .xml", "001.png is not an", "shows as 72x96"], strict=True
    ):
        assert part in message


def test_two_spellings_of_a_label_are_refused(tmp_path):
    write_pictures(range(3), tmp_path, tmp_path, ".xml")
    (tmp_path / "p.001.xml").write_text(voc_xml([("Red", (5, 5, 20, 20))]))
    with pytest.raises(UsageError, match=r"spelt in two ways: 'Red' for .*001.png and 'red' for"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("train", "val"), [("train2017", "val2017"), ("Train", "Validation"), ("training", "valid")])
def test_splits_by_other_names_are_kept_apart(tmp_path, train, val):
    for split, seeds in ((train, range(3)), (val, range(3, 6))):
        write_pictures(seeds, tmp_path / "images" / split, tmp_path / "labels" / split, ".xml")
    assert_holds(read_dataset(tmp_path), range(3))
    assert_holds(read_dataset(tmp_path, usual=("test", "val")), range(3, 6))


def test_a_folder_for_the_class_train_is_not_taken_for_a_split(tmp_path):
    for name in ("bus", "train"):
        write_pictures(range(3), tmp_path / name, tmp_path / name, ".xml")
    with pytest.raises(UsageError, match="may be a split, or a class like bus"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.yaml", "nc: 3\nnames: ['blue', 'green', 'red']"),
        ("data.yaml", "names:\n  2: red\n  0: blue\n  1: green"),
        ("labels/train/classes.txt", "blue\ngreen\nred"),
        ("images/train/_darknet.labels", "blue\ngreen\nred"),
    ],
)
def test_each_tools_list_of_classes_outranks_the_models_order(tmp_path, name, content):
    write_pictures(range(3), tmp_path / "images/train", tmp_path / "labels/train", ".txt")
    (tmp_path / name).write_text(content)
    assert_holds(read_dataset(tmp_path, numbered=("red", "green", "blue")), range(3))


@pytest.mark.parametrize("prefix", ["obj/", "data/obj/", "obj\\", "C:\\darknet\\data\\obj\\", "/gone/obj/"])
def test_a_list_made_elsewhere_finds_its_pictures(tmp_path, prefix):
    write_pictures(range(3), tmp_path / "obj", tmp_path / "obj", ".xml")
    (tmp_path / "train.txt").write_text("".join(f"{prefix}p.00{seed}.png\r\n" for seed in range(3)))
    assert_holds(read_dataset(tmp_path), range(3))
