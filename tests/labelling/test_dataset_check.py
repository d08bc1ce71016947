from tests.datasets.files import lay_out, voc


def test_a_config_shows_objects_too_small_for_its_input(cli, tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(objects=[("cat", [1, 1, 3, 3])])})
    assert "model.input.size" in cli("data", "check", ".", "--config", "smoke-yolov2").out
    assert "No problems" in cli("data", "check", ".", "--config", "yolov2").out
