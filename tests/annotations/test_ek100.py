import csv

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naopipe.annotations import nao, tables
from naopipe.annotations.ek100 import read_ek100
from naopipe.annotations.errors import InputError
from naopipe.annotations.layout import find_videos_by_id
from naopipe.annotations.nouns import NO_NOUN, match_nouns, read_class_names, spoken
from naopipe.annotations.samples import Sample, SampleTable
from naopipe.pipeline.demo.data import write_actions, write_classes

CLEAN = (
    "narration_id,video_id,start_timestamp,start_frame,narration,verb_class,noun_class\n"
    'P01_01_1,P01_01,00:00:02.50,9999,"take cup, slowly",0,1\n'
    "P01_01_0,P01_01,01:02:03.04,1,put pan,1,0\n"
)
SAMPLES = [
    Sample("P01_01_1", "train", "P01_01", "P01", 2.5, 0, 1),
    Sample("P01_01_0", "train", "P01_01", "P01", 3723.04, 1, 0),
]


def read(folder, text, name="EPIC_100_train.csv"):
    write_classes(folder, ["take", "put"], ["pan", "cup"])
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_ek100(folder)[0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "Training actions\n\n" + CLEAN.replace("\n", "\n,,,,,,\n\n"),
        CLEAN.replace("narration_id,video_id", "Narration ID,VIDEO_ID"),
        CLEAN.replace("00:00:02.50", "0:00:02.5").replace("01:02:03", "1:02:03"),
        "sep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",0,1", ",0.0,1.0"),
        CLEAN.replace("pan", "po\xeale"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_samples(tmp_path, text):
    assert [each._replace(narration="") for each in read(tmp_path, text, "epic_100_TRAIN.csv").samples] == SAMPLES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("00:00:02.50", "00:02.5", r"train\.csv, line 2: start_timestamp is '00:02.5'; write HH:MM:SS"),
        ("00:00:02.50", "-00:00:02.50", r"line 2: start_timestamp is '-00:00:02.50'; times count from the video's"),
        (",1,0\n", ",-1,0\n", r"line 3: verb_class is '-1'"),
        (",1,0\n", ",1,2\n", r"line 3: noun_class is '2'; write a whole number from 0 to 1"),
        (",1,0\n", ",1,\n", r"line 3: noun_class is ''"),
        (",1,0\n", ",1\n", "line 3: 6 cells under a header of 7"),
        ("put pan", "put, pan", "line 3: 8 cells"),
        ("P01_01_0", "P01_01_1", "line 3: narration_id .* has it already"),
        ("P01_01_0", "=SUM(A1)", "line 3: narration_id"),
        (",P01_01,01", ",../P01_01,01", "line 3: video_id"),
        (CLEAN.partition("\n")[2], "", "lists no action"),
        ("start_timestamp", "start", "has no column start_timestamp"),
        ('slowly"', "slowly", "Check the quotes"),
    ],
)
def test_a_bad_row_is_named_with_its_remedy(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


def test_times_that_a_spreadsheet_has_rounded_to_seconds_are_refused(tmp_path):
    rows = "".join(f"a{n},P01_01,0:00:{n:02},1,take,0,0\n" for n in range(10))
    with pytest.raises(InputError, match="a spreadsheet has rounded them"):
        read(tmp_path, CLEAN.partition("\n")[0] + "\n" + rows)


def test_an_oversized_table_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 256 MiB"):
        next(tables.read_rows(tmp_path / "big.csv", ["id"]))


@given(st.integers(0, 99 * 360_000))
def test_timestamps_are_read_to_the_hundredth(tmp_path_factory, hundredths):
    folder = tmp_path_factory.getbasetemp() / "timestamps"
    write_actions(folder, "train", [("a", "P01_01", hundredths / 100, 0, 0)])
    write_classes(folder, ["take"], ["cup"])
    assert read_ek100(folder)[0].samples[0].start_seconds == hundredths / 100


def test_a_table_survives_json(tmp_path):
    table = read(tmp_path, CLEAN)
    assert msgspec.json.decode(table.as_json, type=SampleTable) == table


def test_an_absent_split_is_refused_with_those_that_exist(tmp_path):
    read(tmp_path, CLEAN)
    with pytest.raises(InputError, match=r"no split 'val'\. It has: train"):
        read_ek100(tmp_path, ["val"])


def test_the_official_files_are_read_whole(real_data):
    table, splits = read_ek100(real_data / "labels" / "ek100")
    validation = table.split("validation")
    assert (splits, len(validation), len(table.split("test"))) == (["validation"], 9668, 13092)
    assert sum(sample.cutoff_seconds(1) < 0 for sample in validation) == 27
    assert sum(sample.participant_id in table.subsets.unseen_participants for sample in validation) == 1065
    assert (len(table.subsets.tail_verbs), len(table.subsets.tail_nouns)) == (86, 228)


def test_ek55s_nouns_map_to_ek100s_by_name(real_data):
    vocabulary = read_ek100(real_data / "labels" / "ek100")[0].vocabulary
    nouns = match_nouns(read_class_names(real_data / "labels" / "ek55" / "EPIC_noun_classes.csv"), vocabulary)
    assert [number for number, noun in enumerate(nouns) if noun == NO_NOUN] == [0, 152, 241, 245, 292]
    assert (nouns[1], nouns[3], nouns[8], len(set(nouns) - {NO_NOUN})) == (5, 0, 3, 265)


def test_keys_are_spoken_with_the_head_word_last():
    assert list(map(spoken, ["cup", "board:chopping", "machine:sous:vide"])) == [
        "cup",
        "chopping board",
        "sous vide machine",
    ]


@pytest.mark.parametrize("place", ["P01/videos/P01_01.MP4", "videos/train/P01/P01_01.MP4", "p01_01.mp4"])
def test_videos_are_found_in_either_official_tree_or_a_flat_folder(tmp_path, place):
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).touch()
    assert find_videos_by_id(tmp_path, ["P01_01", "P01_02"]) == {"P01_01": tmp_path / place}


def test_two_different_files_for_one_video_are_refused(tmp_path):
    (tmp_path / "P01_01.MP4").touch()
    (tmp_path / "P01_01.mkv").touch()
    with pytest.raises(InputError, match="P01_01 has two files"):
        find_videos_by_id(tmp_path, ["P01_01"])


def test_label_files_have_the_documented_columns_and_read_back(tmp_path):
    labels = [
        nao.NaoLabel("a", "P01_01", 1, 2, 1.5, (1.0, 2.0, 30.5, 40.0), 0.5, "noun_match"),
        nao.NaoLabel("b", "P01_01", 1, 2, reason="starts_too_early"),
    ]
    nao.write_csv(tmp_path / "a.csv", labels)
    header, _, without_box = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert (
        ",".join(header) == "narration_id,video_id,frame_seconds,verb_class,noun_class,x1,y1,x2,y2,score,source,reason"
    )
    assert without_box[5:9] == [""] * 4
    assert list(nao.read_csv(tmp_path / "a.csv").values()) == labels
