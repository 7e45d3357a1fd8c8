"""A catalog from release 0.1.0 tells absent drives from deleted files, from its first scan on."""

import json
import os
import sqlite3
from contextlib import closing

from tests.support.images import create_random_image


def count_photos(run_command, catalog_directory, view):
    return len(run_command(catalog_directory, "list", "--view", view).stdout.splitlines())


def test_another_drive_at_the_first_scan_leaves_the_photos_offline(release_directory, expected, run_command):
    catalog_directory, photo_directory = release_directory / "catalog", release_directory / "photos"
    photo_directory.rename(release_directory / "unplugged")
    photo_directory.mkdir()
    create_random_image(1000).save(photo_directory / "scene2.jpg")
    run_command(catalog_directory, "scan", "--no-tagging")
    assert count_photos(run_command, catalog_directory, "offline") == len(expected["photos"])


def test_files_that_the_release_lost_with_a_mount_point_are_not_forgotten(release_directory, run_command):
    catalog_directory, mount_point = release_directory / "catalog", release_directory / "photos" / "drive"
    with closing(sqlite3.connect(catalog_directory / "catalog.sqlite")) as connection, connection:
        connection.execute("REPLACE INTO state VALUES ('mount_points', ?)", [json.dumps([str(mount_point)])])
        connection.execute(
            "UPDATE files SET path = ? WHERE presence = 'missing'", [os.fsencode(mount_point / "lost.jpg")]
        )
    run_command(catalog_directory, "scan", "--no-tagging")
    run_command(catalog_directory, "forget-missing", "--yes")
    assert "lost.jpg" in run_command(catalog_directory, "list", "--view", "offline").stdout
