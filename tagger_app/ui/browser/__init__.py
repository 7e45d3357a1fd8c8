"""The workspace and its widgets: sidebar, search box, browser, viewer and details panel."""
