"""Decides which photo a file belongs to, from its content, each time that the file is read.

A scan gives each new file a placeholder photo. After reading, the file is one of:

- a copy or a new location of a known image, and joins that image's photo;
- the RAW or JPEG half of a pair, and joins the other half;
- an edit of the image that its path held before, and keeps that photo's annotations;
- an unrelated image, which becomes a new photo.

No image hash is ever dropped from the catalog here, so a known image is recognized in any order of reading.
"""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, func, or_, select

from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.expressions import FITS_PHOTO_IMAGE
from tagger_app.catalog.photo_metadata import METADATA_KEYS, convert_mtime_to_date
from tagger_app.catalog.photos.merging import copy_user_data, merge_photos
from tagger_app.catalog.photos.pairing import pair_raw_and_jpeg
from tagger_app.catalog.photos.status import refresh_photo_status
from tagger_app.catalog.schema import Status, embeddings, files, photos, sidecar_records
from tagger_app.catalog.sql import AnyRow
from tagger_app.files.types import (
    FRAME_HASH_LENGTH,
    READER_VERSION,
    FileMetadata,
    ImageInfo,
    KeywordsByField,
    ReadResult,
)

type FileRow = AnyRow  # a row of `files`

# Each name in these two is both a column key and a field of `ImageInfo`.
_FILE_METADATA_KEYS = ("is_raw", "keywords", *METADATA_KEYS)
_PHOTO_IMAGE_KEYS = ("image_hash", "width", "height", "signature")
_FILE_LOCATION_KEYS = ("root_id", "path", "name", "presence", "sidecar_stamp", "ctime_ns", "volume_id")
# The state of a row whose image is no longer at any known path.
_DETACHED_VALUES = {"path": None, "presence": Status.MISSING, "is_unread": False, "error_message": None}

# These statements run for every photo, and building one takes longer than executing it.
_SELECT_FILE = select(files).filter_by(id=bindparam("id"))
_UPDATE_FILE = files.update().where(files.c.id == bindparam("file_id"))
_UPDATE_PHOTO = photos.update().where(photos.c.id == bindparam("photo_id"))
_SELECT_SIDECARS = select(sidecar_records).filter_by(file_id=files.c.id, is_foreign=False)
_IS_IN_SIDECAR_STAMP = func.instr(bindparam("sidecar_stamp"), sidecar_records.c.mtime_ns) > 0
_other_files = files.alias()
_IS_BESIDE_OTHER_FILE = (
    select(_other_files)
    .filter_by(size=bindparam("size"), mtime_ns=bindparam("mtime_ns"))
    .where(_other_files.c.id != bindparam("id"))
    .where(_other_files.c.is_unread, func.instr(_other_files.c.sidecar_stamp, sidecar_records.c.mtime_ns) > 0)
    .correlate(sidecar_records)
    .exists()
)
_HAS_SAME_SIDECAR = _SELECT_SIDECARS.where(_IS_IN_SIDECAR_STAMP).exists()
# The row's sidecar is beside an unread duplicate of the file being read, so that one is the moved file.
_IS_CLAIMED_BY_OTHER_FILE = ~_HAS_SAME_SIDECAR & _SELECT_SIDECARS.where(_IS_BESIDE_OTHER_FILE).exists()
# The file itself sorts first, then the absent or changed files that it may have been moved from, by evidence.
_SELECT_DUPLICATE = (
    select(files, _IS_CLAIMED_BY_OTHER_FILE.label("is_claimed"))
    .order_by(
        files.c.id != bindparam("id"),
        (files.c.presence != Status.MISSING)
        & files.c.path.is_not(None)
        & ~(files.c.is_unread & (files.c.presence == Status.OK)),
        files.c.content_hash.is_distinct_from(bindparam("content_hash")),
        files.c.keywords.is_distinct_from(bindparam("keywords")),
        files.c.mtime_ns != bindparam("mtime_ns"),
        ~_HAS_SAME_SIDECAR,
        "is_claimed",
        files.c.name != bindparam("name"),
        _SELECT_SIDECARS.exists(),
    )
    .limit(1)
)
_SELECT_SAME_IMAGE = _SELECT_DUPLICATE.filter_by(image_hash=bindparam("image_hash"))
_SELECT_SAME_BYTES = _SELECT_DUPLICATE.filter_by(
    size=bindparam("size"), content_hash=bindparam("content_hash")
).where(files.c.reader_version >= bindparam("min_reader_version"), FITS_PHOTO_IMAGE)
# Reader 0 hashed only the first frame, so its row needs other evidence of being the same multi-frame file.
_SELECT_SAME_FIRST_FRAME = _SELECT_SAME_IMAGE.filter_by(reader_version=0).where(
    or_(
        files.c.content_hash == bindparam("content_hash"),
        (files.c.is_unread | (files.c.presence == Status.MISSING))
        & (files.c.content_hash.is_(None) | (files.c.name == bindparam("name"))),
    )
)
# The other files that hold the image which represents a photo.
_SELECT_HOLDERS = (
    select(files)
    .join(photos, (photos.c.id == files.c.photo_id) & (photos.c.image_hash == files.c.image_hash))
    .where(photos.c.id == bindparam("photo_id"), files.c.id != bindparam("id"))
    .where(files.c.presence != Status.MISSING)
)
_SELECT_PHOTOS_MOVED_WHILE_UNREAD = (
    select(files.c.photo_id)
    .filter_by(size=bindparam("size"), mtime_ns=bindparam("mtime_ns"), name=bindparam("name"))
    .where(files.c.image_hash.is_(None), files.c.presence != Status.OK)
)


def detach_replaced_image(
    connection: Connection, file_id: int, read_result: ReadResult, is_edit: bool
) -> int:
    """Return the id of the row for the file's path, which is a new one if it now holds another photo.

    The old row then stays as a missing file with no path, in case its image reappears elsewhere.
    """
    file = connection.execute(_SELECT_FILE, {"id": file_id}).first()
    if file is None or file.path is None or file.image_hash is None:
        return file_id
    image_info = read_result.image_info
    if duplicate := _find_duplicate(connection, file, read_result):
        if duplicate.photo_id == file.photo_id or (image_info and _is_first_frame_record(file, image_info)):
            return file_id
    elif is_edit or not image_info:
        return file_id
    connection.execute(_UPDATE_FILE, _DETACHED_VALUES | {"file_id": file.id})
    refresh_photo_status(connection, [file.photo_id])
    values = _get_values(file, (*_FILE_LOCATION_KEYS, "size", "mtime_ns"))
    values["photo_id"] = _insert_photo(connection, file)
    return connection.execute(files.insert().returning(files.c.id), values).scalar_one()


def assign_file_to_photo(changeset: Changeset, file_id: int, read_result: ReadResult) -> int | None:
    """Store `read_result` for the row that `detach_replaced_image` returned, and return its photo's id.

    Returns None if the file has left the catalog, or stays unread: decoding was skipped for a duplicate that
    no longer exists, or another file must be read first. The caller refreshes the photo's metadata.
    """
    connection = changeset.connection
    file = connection.execute(_SELECT_FILE, {"id": file_id}).first()
    if file is None or file.path is None:
        return None
    image_info = read_result.image_info
    duplicate = _find_duplicate(connection, file, read_result)
    image = image_info or duplicate
    if image is None or (duplicate and _must_wait_for_duplicate(file, duplicate, image_info)):
        return None
    values = _get_values(read_result.metadata or image, _FILE_METADATA_KEYS)
    values["image_hash"] = image.image_hash
    if duplicate is None and not values["keywords"]:
        values["merged_keywords"] = None  # an editor that strips all metadata has not removed any on purpose

    photo_id = (duplicate or file).photo_id
    if file.image_hash is None and duplicate and _is_former_location(duplicate, file, values["keywords"]):
        connection.execute(files.delete().filter_by(id=file.id))
        file_id = duplicate.id
        values |= _get_values(file, _FILE_LOCATION_KEYS)
    elif file.image_hash and not image.image_hash.startswith(file.image_hash):
        _record_former_image(connection, file)
    if image_info:
        photo_id = _store_image(connection, file, duplicate, image_info)
    _mark_file_read(connection, file_id, photo_id, read_result, values)

    if file.image_hash is None:
        _merge_placeholder_photos(changeset, file, photo_id)
    elif duplicate and duplicate.photo_id != file.photo_id:
        _carry_user_data(changeset, file.photo_id, photo_id)
    if file.error_message or (file_id, photo_id) != (file.id, file.photo_id):
        refresh_photo_status(connection, {file.photo_id, photo_id})
    return pair_raw_and_jpeg(
        changeset, file.path, photo_id, is_raw=values["is_raw"], is_new_image=duplicate is None
    )


def _find_duplicate(connection: Connection, file: FileRow, read_result: ReadResult) -> FileRow | None:
    """Return a stored file with the same image, or the same bytes if it was not decoded. It may be `file`."""
    parameters = _get_values(file, ("id", "name", "mtime_ns", "sidecar_stamp"))
    parameters |= {"size": read_result.size, "content_hash": read_result.content_hash}
    parameters["keywords"] = read_result.metadata and read_result.metadata.keywords
    if read_result.image_info is None:
        min_reader_version = 0 if read_result.metadata else READER_VERSION  # else the duplicate supplies it
        parameters["min_reader_version"] = min_reader_version
        return connection.execute(_SELECT_SAME_BYTES, parameters).first()
    image_hash = read_result.image_info.image_hash
    duplicate = connection.execute(_SELECT_SAME_IMAGE, parameters | {"image_hash": image_hash}).first()
    if duplicate is not None or len(image_hash) == FRAME_HASH_LENGTH:
        return duplicate
    if _is_first_frame_record(file, read_result.image_info):
        return file
    parameters["image_hash"] = image_hash[:FRAME_HASH_LENGTH]
    return connection.execute(_SELECT_SAME_FIRST_FRAME, parameters).first()


def _is_first_frame_record(file: FileRow, image_info: ImageInfo) -> bool:
    """Return whether `file` has the hash that reader 0 gave to the multi-frame image of `image_info`."""
    image_hash = image_info.image_hash
    return bool(file.reader_version == 0 and image_hash != file.image_hash == image_hash[:FRAME_HASH_LENGTH])


def _must_wait_for_duplicate(file: FileRow, duplicate: FileRow, image_info: ImageInfo | None) -> bool:
    """Return whether `file` can be assigned only in a later pass."""
    if file.image_hash is None:
        # Reading a changed duplicate tells whether `file` is its copy or its new name.
        return bool(duplicate.is_unread and duplicate.presence == Status.OK)
    # Another file of the batch has split the photo since `detach_replaced_image`.
    return duplicate.photo_id != file.photo_id and not (
        image_info and _is_first_frame_record(file, image_info)
    )


def _is_former_location(duplicate: FileRow, file: FileRow, keywords: KeywordsByField | None) -> bool:
    """Return whether the new `file`, which embeds `keywords`, is `duplicate` after a move.

    It then takes over that row, with the keywords of its sidecars. Otherwise it is another copy.
    """
    if (duplicate.presence != Status.MISSING and duplicate.path is not None) or duplicate.is_claimed:
        return False
    if (duplicate.keywords or {}) == (keywords or {}):
        return True
    has_lost_sidecar = duplicate.merged_sidecars and not file.sidecar_stamp
    return bool(keywords) and not has_lost_sidecar  # without keywords it may be a stripped copy


def _store_image(
    connection: Connection, file: FileRow, duplicate: FileRow | None, image_info: ImageInfo
) -> int:
    """Return the photo of the file's image, and store the image in it if it represents the photo.

    That is the photo of `duplicate`, or else of `file`. But if another file still holds a different version
    of its image, it is a new photo with the same annotations.
    """
    photo_id = (duplicate or file).photo_id
    if duplicate and duplicate.is_raw and duplicate.presence != Status.MISSING:
        return photo_id
    if duplicate or file.image_hash:
        photo_hash = connection.execute(select(photos.c.image_hash).filter_by(id=photo_id)).scalar_one()
        if photo_hash != image_info.image_hash:
            is_same_first_frame = photo_hash == image_info.image_hash[:FRAME_HASH_LENGTH]
            holders = connection.execute(_SELECT_HOLDERS, {"photo_id": photo_id, "id": file.id}).all()
            if image_info.is_raw and any(not holder.is_raw for holder in holders):
                return photo_id  # the JPEG represents a pair
            # An unread file may have changed too, and reader 0 may have hashed only the first of its frames.
            # If such a file turns out to differ, it is the one to be split off.
            if any(
                holder.is_raw == image_info.is_raw
                and not (holder.is_unread or (is_same_first_frame and holder.reader_version == 0))
                for holder in holders
            ):
                photo_id = _split_photo(connection, file, photo_id, image_info.image_hash)
            elif not is_same_first_frame:  # the embeddings were computed from another image
                connection.execute(embeddings.delete().filter_by(photo_id=photo_id))
    connection.execute(_UPDATE_PHOTO, _get_values(image_info, _PHOTO_IMAGE_KEYS) | {"photo_id": photo_id})
    return photo_id


def _split_photo(connection: Connection, file: FileRow, photo_id: int, image_hash: str) -> int:
    """Move the files with `image_hash` to a new photo with the same user data, and return its id."""
    new_photo_id = _insert_photo(connection, file)
    copy_user_data(connection, photo_id, new_photo_id)
    update = files.update().filter_by(photo_id=photo_id, image_hash=image_hash)
    connection.execute(update.values(photo_id=new_photo_id))
    refresh_photo_status(connection, [photo_id])
    return new_photo_id


def _record_former_image(connection: Connection, file: FileRow) -> None:
    """Keep the image hash of `file` as a missing file of its photo, unless another row has it."""
    query = select(files.c.id).filter_by(photo_id=file.photo_id, image_hash=file.image_hash)
    if connection.scalar(query.where(files.c.id != file.id)) is None:
        keys = ("photo_id", "name", "size", "mtime_ns", "image_hash", "is_raw", "reader_version")
        connection.execute(files.insert(), _get_values(file, keys) | _DETACHED_VALUES)


def _mark_file_read(
    connection: Connection,
    file_id: int,
    photo_id: int,
    read_result: ReadResult,
    content_values: dict[str, Any],
) -> None:
    """Store a successful read in the file's row, and queue a merge of its keywords."""
    values = content_values | {
        "file_id": file_id,
        "photo_id": photo_id,
        "content_hash": read_result.content_hash,
        "size": read_result.size,
        "mtime_ns": read_result.mtime_ns,
        "reader_version": READER_VERSION,
        "is_unread": False,
        "error_message": None,
        "has_pending_keywords": True,
    }
    connection.execute(_UPDATE_FILE, values)


def _merge_placeholder_photos(changeset: Changeset, file: FileRow, photo_id: int) -> None:
    """After the first read of `file`, merge its placeholder photos into `photo_id`.

    Besides its own, it has one for each path from which it was moved while unread. The user may have
    annotated those, and they can be recognized only by name, size and modification time.
    """
    if file.photo_id != photo_id:
        merge_photos(changeset, file.photo_id, photo_id)
    parameters = {"name": file.name, "size": file.size, "mtime_ns": file.mtime_ns}
    for placeholder_id in changeset.connection.scalars(_SELECT_PHOTOS_MOVED_WHILE_UNREAD, parameters).all():
        merge_photos(changeset, placeholder_id, photo_id)


def _carry_user_data(changeset: Changeset, source_id: int, target_id: int) -> None:
    """Give photo `target_id` the user data of `source_id`, which is deleted if it has no file left."""
    if changeset.connection.scalar(select(files.c.id).filter_by(photo_id=source_id)):
        copy_user_data(changeset.connection, source_id, target_id)
    else:
        merge_photos(changeset, source_id, target_id)


def _insert_photo(connection: Connection, file: FileRow) -> int:
    """Insert a photo with the name and modification time of `file`, and return its id."""
    values = {"date": convert_mtime_to_date(file.mtime_ns), "name": file.name}
    return connection.execute(photos.insert().returning(photos.c.id), values).scalar_one()


def _get_values(source: FileMetadata | FileRow, keys: Iterable[str]) -> dict[str, Any]:
    """Return the attributes of `source` that `keys` names, as column values."""
    return {key: getattr(source, key) for key in keys}
