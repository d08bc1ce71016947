from tests.datasets.files import OBJECTS, read_with_photo

CAT = OBJECTS[0]


def test_visdrone(tmp_path):
    found = read_with_photo(tmp_path, {"a.txt": "10,5,20,20,1,4,0,0\n40,10,30,20,0,0,0,0,\n"})
    assert found.objects() == [("car", CAT[1]), ("__ignore__", OBJECTS[1][1])]
