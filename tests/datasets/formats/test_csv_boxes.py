import pytest

from tests.datasets.files import CSV, OBJECTS, ONE_IMAGE, Read, read_with_photo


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


@pytest.mark.parametrize(
    "text",
    [
        "image,x1,y1,x2,y2,label\na.jpg,10,5,30,25,cat\na.jpg,40,10,70,30,dög",
        "photo,x0,x1,y0,y1,label\na.jpg,10,30,5,25,cat\na.jpg,40,70,10,30,dög",
        "file,left,top,right,bottom,species\na.jpg,10,5,30,25,cat\na.jpg,40,10,70,30,dög",
        "file,class,x,y,width,height\na.jpg,cat,10,5,20,20\na.jpg,dög,40,10,30,20",
        "file,class,x1,y1,w,h,width,height\na.jpg,cat,10,5,20,20,80,40\na.jpg,dög,40,10,30,20,80,40",
        "file,class,cx,cy,w,h\na.jpg,cat,20,15,20,20\na.jpg,dög,55,20,30,20",
        "file,class,x,y,w,h\na.jpg,cat,.25,.375,.25,.5\na.jpg,dög,.6875,.5,.375,.5",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,10,5,20,20,a.jpg,80,40\ndög,40,10,30,20,a.jpg,80,40",
        "file,x1,y1,x2,y2,x3,y3,class\na.jpg,10,5,30,5,30,25,cat\na.jpg,40,10,70,10,40,30,dög",
        "file,class,xmin,ymin,xmax,ymax,width,height\n"
        "a.jpg,cat,10,5,30,25,20,20\na.jpg,dög,40,10,70,30,31,21",
        "file,who,xmin,ymin,xmax,ymax,Tier\na.jpg,me,10,5,30,25,cat\na.jpg,me,40,10,70,30,dög",
        "a.jpg,10,5,30,25,cat\na.jpg,40,10,70,30,dög",
        "cat;10,0;5;30;25;a.jpg\ndög;40;10;70;30;a.jpg",
        "a.jpg,10,5,30,25,cat,80,40\na.jpg,40,10,70,30,dög,80,40",
        "gs://b/a.jpg,cat,.125,.125,,,.375,.625,,\ngs://b/a.jpg,dög,.5,.25,,,.875,.75,,",
    ],
)
def test_csv_with_other_columns(tmp_path, text):
    assert read_with_photo(tmp_path, {"labels.csv": text}).objects() == OBJECTS


def test_without_headings_an_image_may_be_empty_and_sides_are_refused(tmp_path):
    files = {"l.csv": "b.jpg,,,,,\na.jpg,10,5,30,25,7", "b.jpg": None}
    found = read_with_photo(tmp_path, files)
    assert len(found.only) == 2 and found.objects() == [("7", OBJECTS[0][1])]
    found = read_with_photo(tmp_path, {"l.csv": "a.jpg,10,5,20,20,cat\na.jpg,40,10,30,20,dög"})
    assert "Add a first line" in found.message("malformed-labels")


def test_without_headings_a_bad_number_is_named_by_its_line(tmp_path):
    found = read_with_photo(tmp_path, {"l.csv": "a.jpg,10,5,30,25,cat\na.jpg,n/a,1,9,9,cat"})
    assert "line 2" in found.message("malformed-labels")


def test_the_class_column_is_named_and_can_be_set(tmp_path):
    text = "file,xmin,ymin,xmax,ymax,sex,species,age\na.jpg,10,5,30,25,f,gull,2"
    found = read_with_photo(tmp_path, {"l.csv": text})
    assert found.only.classes == ("gull",) and "'species'" in found.message("several-attributes")
    for setting, name in [("Age", "2"), (None, "object"), ("specis", "gull")]:
        found = Read(tmp_path, class_field=setting)
        assert found.only.classes == (name,)
    assert "did you mean 'species'" in found.message("unknown-class-field")


def test_a_column_of_ids_is_no_class(tmp_path):
    rows = "".join(f"a.jpg,{i},5,70,25,id{i}\n" for i in range(40))
    found = read_with_photo(tmp_path, {"l.csv": f"file,xmin,ymin,xmax,ymax,key\n{rows}"})
    assert found.only.classes == ("object",) and "key" in found.message("class-field")


@pytest.mark.parametrize("heading", ["split", "Set", "use"])
def test_a_column_of_splits(tmp_path, heading):
    rows = "a.jpg,1,1,9,9,TRAIN\nb.jpg,1,1,9,9,val\nb.jpg,2,2,8,8,train\nc.jpg,1,1,9,9,test"
    files = {"l.csv": f"file,xmin,ymin,xmax,ymax,{heading}\n{rows}", "b.jpg": None, "c.jpg": None}
    found = read_with_photo(tmp_path, files)
    counts = {name: dataset.class_counts().tolist() for name, dataset in found.splits.items()}
    assert counts == {"train": [1], "val": [2], "test": [1]}
    assert "b.jpg" in found.message("rows-in-two-splits")


def test_a_column_of_trains_is_a_class(tmp_path):
    found = read_with_photo(tmp_path, {"l.csv": "file,x1,y1,x2,y2,vehicle\na.jpg,1,1,9,9,train"})
    assert (list(found.splits), found.only.classes) == (["all"], ("train",))


@pytest.mark.parametrize(
    "files",
    [
        {"weather.csv": "photo,wind,rain,sun,heat\na.jpg,1,2,3,4"},
        {"notes.csv": "größe\n".encode("cp1252")},
        {"objects.csv": "image,x1,y1,x2,y2\na.jpg,1,1,9,9", "predictions.jsonl": ""},
    ],
)
def test_other_tables_are_no_labels(tmp_path, files):
    found = read_with_photo(tmp_path, files | ONE_IMAGE["via"])
    assert (found.objects(), found.problems) == (OBJECTS, [])
