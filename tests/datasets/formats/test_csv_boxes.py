import pytest

from tests.datasets.files import CSV, OBJECTS, read_with_photo


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace(";10;", ";10,0;"),
        "sep=;\r\n" + CSV.replace(",", ";").replace("\n", "\r\n"),
        CSV.replace(",", "\t").encode("utf-16"),
        "Labels of March,,\n\n" + CSV.replace(",", ", ") + ",,,,,,,\n",
        ",Image,X Min,Y Min,X Max,Y Max,Label\n0,a.jpg,10,5,30,25,cat\n1,a.jpg,40,10,70,30,dög",
    ],
)
def test_csv_however_a_spreadsheet_saved_it(tmp_path, text):
    assert read_with_photo(tmp_path, {"labels.csv": text}).objects() == OBJECTS


def test_a_number_that_reads_two_ways_is_refused(tmp_path):
    found = read_with_photo(
        tmp_path, {"l.csv": CSV.replace(",", ";").replace(";30;25", ";30,125;25")}
    )
    assert "line 2: 30,125" in found.message("ambiguous-number")


def test_open_images_has_fractions_codes_and_groups(tmp_path):
    files = {
        "boxes.csv": "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
        "a,xclick,/m/01yrx,1,0.125,0.375,0.125,0.625,0\na,xclick,/m/0bt9lr,1,.5,.875,.25,.75,1\n",
        "class-descriptions-boxable.csv": "/m/01yrx,cat\n/m/0bt9lr,dög\n",
        "masks/a_m01yrx_0c.png": None,
    }
    found = read_with_photo(tmp_path, files)
    assert found.objects() == OBJECTS and found.only.objects.crowd.tolist() == [False, True]
    assert "data.format=masks" in found.message("unused-labels")
