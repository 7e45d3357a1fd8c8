"""User operations on the undo history, root directories and files, with their dialogs and follow-up work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QApplication, QInputDialog, QWidget

from tagger_app.catalog.photos.forgetting import ForgetPlan
from tagger_app.catalog.photos.removal import RemovalImpact
from tagger_app.catalog.photos.roots import Root
from tagger_app.catalog.undo import UndoStep
from tagger_app.errors import TaggerError
from tagger_app.text import format_count, make_printable
from tagger_app.ui import desktop
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.file_dialogs import choose_directory, choose_existing_file
from tagger_app.ui.widgets.message_boxes import ask_confirmation

PROGRAM_PREFERENCE = "program"  # a key in window.ini


class Operations(QObject):
    """One method per operation. Each returns at once, and reports errors through the session.

    `dialog_parent` owns this object and its dialogs.
    """

    root_removed = Signal(object)  # the path, a str; a QString would lose bytes that are not valid text
    photos_removed = Signal()
    edit_undone = Signal(object)  # the `UndoStep`

    def __init__(self, session: Session, dialog_parent: QWidget) -> None:
        super().__init__(dialog_parent)
        self._session = session
        self._library = session.library
        self._dialog_parent = dialog_parent

    def undo(self) -> None:
        """Undo the latest edit, name it in a message, and emit `edit_undone`."""

        def on_undone(step: UndoStep) -> None:
            self._post_message(f"Undone: {step.label}")
            self.edit_undone.emit(step)

        self._session.submit_edit(self._library.undo_history.undo, on_undone, self._post_error_as_message)

    def redo(self) -> None:
        """Redo the latest undone edit, and name it in a message."""

        def on_redone(step: UndoStep) -> None:
            self._post_message(f"Redone: {step.label}")

        self._session.submit_edit(self._library.undo_history.redo, on_redone, self._post_error_as_message)

    def choose_root(self) -> None:
        """Ask for a directory, and add it to the library."""
        choose_directory(self._dialog_parent, "Add a folder of photos", self.add_root)

    def add_root(self, directory: Path) -> None:
        """Add `directory` to the library, and start a scan."""

        def start_scan(root: Root) -> None:
            self._library.scheduler.request_rescan()
            self._post_message(f"Looking for photos in {root.path}")

        self._session.submit_edit(partial(self._library.roots.add_root, directory), start_scan)

    def remove_root(self, root_path: str) -> None:
        """Remove a root directory from the library, after a confirmation that states what it holds."""
        roots = self._library.roots

        def load_root_and_impact() -> tuple[Root, RemovalImpact]:
            root = roots.get_root(Path(root_path))
            return root, roots.get_removal_impact(root)

        def submit_removal(root: Root) -> None:
            self._session.submit_edit(
                partial(roots.remove_root, root),
                lambda _result: self.root_removed.emit(root.path),
                owner=self,
            )

        def confirm_removal(root_and_impact: tuple[Root, RemovalImpact]) -> None:
            root, impact = root_and_impact
            prompt = (
                f"Remove {root.path} from the library?\n\n"
                f"This takes out {format_count(impact.photo_count, 'photo')}, and deletes no file. "
                f"Tagger keeps {format_count(impact.annotation_count, 'tag')} that you confirmed or rejected "
                "on them, in case you add the photos again, until you choose Forget missing photos."
            )
            on_confirm = partial(submit_removal, root)
            ask_confirmation(self._dialog_parent, prompt, "Remove", on_confirm, is_destructive=True)

        self._session.submit_read(load_root_and_impact, confirm_removal, owner=self)

    def forget_missing_photos(self) -> None:
        """Look for the missing photos again, and forget the rest after a confirmation of what is lost."""
        self._forget_photos("Forget the photos whose files are gone, or whose folder was removed?", None)

    def forget_drive(self) -> None:
        """Ask which disconnected drive is gone for good, and forget it after a confirmation."""

        def forget_drive_at(path: str) -> None:
            self._forget_photos(f"Forget the drive that was at {path}?", Path(path))

        def choose_drive(paths: list[str]) -> None:
            if not paths:
                self._post_message("No drive is disconnected.")
                return
            paths_by_label = {make_printable(path): path for path in paths}
            dialog = QInputDialog(self._dialog_parent)
            dialog.setWindowTitle("Forget a drive")
            dialog.setLabelText("Where was the drive that is gone for good?")
            dialog.setComboBoxItems(list(paths_by_label))
            dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            dialog.textValueSelected.connect(lambda label: forget_drive_at(paths_by_label[label]))
            dialog.open()

        self._session.submit_read(self._library.list_disconnected_drives, choose_drive, owner=self)

    def reveal_file(self, path: Path) -> None:
        """Select `path` in the file manager, or open its directory if no file manager supports that."""

        def open_directory_if_unsupported(is_revealed: bool) -> None:
            if not is_revealed:
                self.open_file(path.parent)

        self._session.submit_read(
            lambda: desktop.reveal_file(_require_existing_path(path)),
            open_directory_if_unsupported,
            owner=self,
        )

    def open_file(self, path: Path) -> None:
        """Open `path` in the system's default program, after checking off the UI thread that it exists."""

        def open_existing_path(existing_path: Path) -> None:
            try:
                desktop.open_file(existing_path)
            except TaggerError as error:
                self._session.error_occurred.emit(error)

        self._session.submit_read(partial(_require_existing_path, path), open_existing_path, owner=self)

    def get_last_program(self) -> str:
        """Return the program that was last chosen to open a photo, or an empty string."""
        return str(self._session.preferences.value(PROGRAM_PREFERENCE, ""))

    def open_with_last_program(self, path: Path) -> None:
        """Open `path` in the program that was last chosen, or ask for one if there is none."""
        if program := self.get_last_program():
            self._start_program(path, program)
        else:
            self.open_with_chosen_program(path)

    def open_with_chosen_program(self, path: Path) -> None:
        """Ask for a program, and open `path` in it."""
        choose_existing_file(self._dialog_parent, "Choose a program", partial(self._start_program, path))

    def copy_path(self, path: Path) -> None:
        QApplication.clipboard().setText(str(path))

    def call_with_photo_path(self, photo_id: int | None, callback: Callable[[Path], object]) -> None:
        """Look up the photo's file and pass its path to `callback`. Do nothing without a photo or a file."""

        def on_paths_loaded(paths_by_id: dict[int, str]) -> None:
            for path in paths_by_id.values():
                if path:
                    callback(Path(path))

        if photo_id is not None:
            load_paths = partial(self._library.photos.get_paths, [photo_id])
            self._session.submit_read(load_paths, on_paths_loaded, owner=self)

    def install_launcher(self) -> None:
        """Add Tagger to the desktop's applications menu."""
        self._session.submit_read(
            desktop.install_launcher, lambda launcher_path: self._post_message(f"Added {launcher_path}")
        )

    def _forget_photos(self, question: str, drive_directory: Path | None) -> None:
        """Run `Library.prepare_forget` as a job, then ask `question` and carry out the plan."""

        def submit_plan(plan: ForgetPlan) -> None:
            forget_photos = partial(self._library.forget_photos, plan)
            self._session.submit_edit(forget_photos, lambda _count: self.photos_removed.emit(), owner=self)

        def confirm_plan(plan: ForgetPlan) -> None:
            self._library.scheduler.request_rescan()  # to tag any photos that the job has found
            if not plan.photo_ids and not plan.offline_file_ids:
                self._post_message("There is nothing to forget.")
                return
            prompt = f"{question}\n\n{_describe_impact(plan.impact)}"
            on_confirm = partial(submit_plan, plan)
            ask_confirmation(self._dialog_parent, prompt, "Forget", on_confirm, is_destructive=True)

        prepare_forget = partial(self._library.prepare_forget, drive_directory=drive_directory)
        self._session.submit_job(prepare_forget, confirm_plan, owner=self)

    def _start_program(self, path: Path, program: Path | str) -> None:
        """Open `path` in `program`, and remember it as the last program."""
        self._session.preferences.setValue(PROGRAM_PREFERENCE, str(program))
        self._session.submit_read(
            lambda: desktop.open_with_program(str(program), _require_existing_path(path))
        )

    def _post_message(self, message: str) -> None:
        self._session.message_posted.emit(message)

    def _post_error_as_message(self, error: TaggerError) -> None:
        """Show `error` as a transient message. An empty undo history does not merit a message box."""
        self._post_message(str(error))


def _describe_impact(impact: RemovalImpact) -> str:
    photos_text = format_count(impact.photo_count, "photo")
    annotations_text = format_count(impact.annotation_count, "tag")
    return (
        f"Tagger will forget {photos_text} and {annotations_text} "
        "that you confirmed or rejected on them. This cannot be undone."
    )


def _require_existing_path(path: Path) -> Path:
    """Return `path`, or raise `TaggerError` if it does not exist. Can block on a network drive."""
    if not path.exists():
        raise TaggerError(f"{path} is not there. Is its drive connected?")
    return path
