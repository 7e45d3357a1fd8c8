"""The `import` and `export` commands, run as subprocesses."""

import shutil

from tests.support.images import create_random_image, create_xmp


def test_imported_tag_is_exported_despite_a_broken_sidecar(run_tagger, empty_catalog, tmp_path):
    catalog_directory = shutil.copytree(empty_catalog, tmp_path / "catalog")
    photo_directory = tmp_path / "photos"
    photo_directory.mkdir()
    create_random_image(1).save(photo_directory / "a.jpg", xmp=create_xmp(["Lima"]))
    create_random_image(2).save(photo_directory / "b.jpg", xmp=create_xmp(["Lima"]))
    (photo_directory / "b.xmp").write_text("broken")
    (tmp_path / "in.csv").write_text("path;tag;verdict\nphotos/a.jpg;=1+1;yes\n")

    scan_result = run_tagger(catalog_directory, "scan", "--no-tagging", photo_directory)
    assert "Cannot read the sidecar" in scan_result.stderr
    run_tagger(catalog_directory, "import", tmp_path / "in.csv")
    export_result = run_tagger(
        catalog_directory, "export", "--xmp", "--csv", tmp_path / "out.csv", check=False
    )
    assert export_result.returncode == 1
    assert "b.xmp" in export_result.stderr
    assert "1 file could not be written" in export_result.stderr
    assert "=1+1" in (photo_directory / "a.jpg.xmp").read_text(encoding="utf-8")
    # The apostrophe keeps a spreadsheet from evaluating the name as a formula.
    assert "'=1+1,yes" in (tmp_path / "out.csv").read_text(encoding="utf-8")
