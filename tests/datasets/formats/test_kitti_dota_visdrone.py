from tests.datasets.files import OBJECTS, read_with_photo

CAT = OBJECTS[0]


def test_visdrone(tmp_path):
    found = read_with_photo(tmp_path, {"a.txt": "10,5,20,20,1,4,0,0\n40,10,30,20,0,0,0,0,\n"})
    assert found.objects() == [("car", CAT[1]), ("__ignore__", OBJECTS[1][1])]


def test_dotas_difficulty_of_1_or_2_is_difficult(tmp_path):
    rows = "".join(f"{level} 5 30 5 30 25 10 25 cat {level}\n" for level in range(3))
    found = read_with_photo(tmp_path, {"a.txt": f"gsd:0.1\r{rows}"})
    assert found.only.objects.difficult.tolist() == [False, True, True]
