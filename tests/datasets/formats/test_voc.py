import numpy as np

from tests.datasets.files import OBJECTS, Read, lay_out, read_with_photo, voc


def test_voc_is_read_as_written_and_parts_are_no_objects(read):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax>"
    part = f"<part><name>head</name><bndbox>{corners}</bndbox></part>"
    box = "<bndbox><ymax>25.5</ymax><xmin>0</xmin><xmax> 30 </xmax><ymin>5</ymin></bndbox>"
    content = f"<annotation><object>{part}{box}<difficult>1</difficult><name>cat</name></object>"
    content += "<size><width>0</width><height>0</height></size></annotation>"
    found = read("a.xml", content)
    assert (found.objects(), found.only.objects.difficult.tolist()) == (
        [("cat", [0, 5, 30, 25.5])],
        [True],
    )
    assert read("a.xml", voc(), voc_one_based=True).objects()[0] == ("cat", [9, 4, 29, 24])


def test_xml_that_declares_entities_is_refused(read):
    content = '<!DOCTYPE annotation [<!ENTITY pet "cat">]>' + voc().replace("cat", "&pet;")
    assert "entities" in read("a.xml", content).errors[0].message


def test_an_empty_label_file_beside_good_ones_is_named(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(), "b.jpg": None, "b.xml": ""})
    assert [error.file[-5:] for error in Read(tmp_path).errors] == ["b.xml"]


def test_a_rotated_box_in_voc(tmp_path):
    box = f"<cx>20</cx><cy>15</cy><w>20</w><h>10</h><angle>{np.pi / 2}</angle>"
    entry = f"<object><type>robndbox</type><name>cat</name><robndbox>{box}</robndbox></object>"
    text = voc().replace("</annotation>", f"{entry}</annotation>")
    assert read_with_photo(tmp_path, {"a.xml": text}).objects() == [
        *OBJECTS,
        ("cat", [15, 5, 25, 25]),
    ]
