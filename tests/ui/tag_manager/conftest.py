"""The fixture that opens the "Manage tags" page."""

import pytest


@pytest.fixture
def open_tag_manager(driver):
    """A function that opens the page, selects a tag through the filter field, and returns the page."""

    def open_page(tag_name):
        driver.press_keys("Ctrl+Shift+K")
        page = driver.window.navigator.pages[-1]
        driver.type_text(tag_name)
        driver.press_keys("Return")
        assert page.tag_id == driver.get_tag_id(tag_name)
        return page

    return open_page
