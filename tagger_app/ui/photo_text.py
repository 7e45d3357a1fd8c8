"""Display text for a photo's file name, date, dimensions and status."""

from datetime import datetime, timedelta
from pathlib import PurePath

from tagger_app.catalog.photos.store import Photo
from tagger_app.catalog.schema import Status
from tagger_app.text import make_printable

_UNIX_EPOCH = datetime(1970, 1, 1)


def format_file_name(photo: Photo) -> str:
    """Return the name of the photo's file, without its directory and safe to display."""
    return make_printable(PurePath(photo.path).name)


def get_photo_datetime(photo: Photo) -> datetime:
    """Return `photo.date`, which counts seconds since 1970, as a naive datetime."""
    return _UNIX_EPOCH + timedelta(seconds=photo.date)  # on Windows, `fromtimestamp` rejects negative values


def format_photo_details(photo: Photo) -> list[str]:
    """Return the texts for the photo's date and, where known, its dimensions and star rating."""
    photo_datetime = get_photo_datetime(photo)
    details = [f"{photo_datetime.day} {photo_datetime:%b %Y, %H:%M}"]
    if photo.width:
        details.append(f"{photo.width} × {photo.height}")
    if stars := "★" * (photo.rating or 0):
        details.append(stars)
    return details


def describe_unavailability(photo: Photo) -> str:
    """Return why the photo's original file cannot be shown, or an empty string if it can."""
    match photo.status:
        case Status.UNREADABLE:
            return f"Cannot be read: {photo.error_message}"
        case Status.OFFLINE:
            return "Offline: its drive or folder is not connected"
        case Status.MISSING:
            return "Missing: its file is gone"
        case _:
            return ""
