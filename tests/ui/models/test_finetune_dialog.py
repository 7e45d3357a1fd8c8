"""The "Deep retrain" dialog. The scripted model reports three steps, then waits for `finetune_gate`."""

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.worker_api import TrainingOutcome


def open_finetune_dialog(driver):
    """Open the dialog from the menu, and return it when it is active and has its estimate."""
    driver.click_menu_item(driver.window.menus.learn_menu, "Deep retrain…")
    driver.wait_until(lambda: driver.window.navigator.finetune_dialog)
    dialog = driver.window.navigator.finetune_dialog
    driver.wait_until(lambda: dialog.start_button.isEnabled() and dialog.isActiveWindow())
    return dialog


def test_dialog_shows_estimate_plots_metrics_and_cancels_without_blocking_window(driver):
    driver.model.advice = "Install the CUDA build."
    dialog = open_finetune_dialog(driver)
    assert dialog.device_label.text() == "Test GPU"
    assert "10 min" in dialog.training_time_label.text()
    assert "2 min" in dialog.retagging_time_label.text()
    assert dialog.advice_label.isVisible()

    driver.press_keys("Return")
    driver.wait_for_value(lambda: dialog.loss_chart.values_by_metric.get("validation"), [1, 2, 3])
    assert not dialog.isModal()
    driver.select_photo("cat")
    driver.click_tag_button("dog", TagState.CONFIRMED)
    driver.wait_until(lambda: driver.get_stored_state("cat", "dog") is TagState.CONFIRMED)

    driver.click_widget(dialog.cancel_button)
    driver.wait_until(lambda: dialog.status_label.text().startswith("Cancelled"))
    assert len(driver.library.models.list_models()) == 1
    assert dialog.start_button.isVisible()


def test_finetuning_continues_while_dialog_is_hidden(driver):
    driver.model.outcome = TrainingOutcome(False, "No better.")
    dialog = open_finetune_dialog(driver)
    driver.click_widget(dialog.start_button)
    driver.wait_until(dialog.loss_chart.isVisible)
    driver.press_keys("Esc")
    assert not dialog.isVisible()

    driver.model.finetune_gate.set()
    driver.wait_until(driver.window.navigator.history_button.isVisible)
    assert "No better." in driver.window.toast.text()
    assert driver.library.models.list_models()[-1].kind == "deep"


def test_dialog_exports_training_set_and_imports_model(driver, tmp_path):
    driver.model.outcome = TrainingOutcome(False, "No better.")
    dialog = open_finetune_dialog(driver)
    driver.click_widget(dialog.export_button)
    driver.choose_path(tmp_path)
    driver.wait_until(lambda: dialog.status_label.text().startswith("Wrote"))
    (labels_path,) = tmp_path.glob("Tagger training set*/labels.csv")

    driver.click_widget(dialog.import_button)
    driver.choose_path(labels_path.parent)
    driver.wait_until(dialog.history_button.isVisible)
    driver.click_widget(dialog.history_button)
    page = driver.window.navigator.pages[-1]
    driver.wait_until(lambda: page.history and page.history.models[-1].kind == "imported")
