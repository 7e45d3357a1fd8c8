"""The Qt user interface. All code runs on the UI thread, except work that is submitted to the `Session`."""
