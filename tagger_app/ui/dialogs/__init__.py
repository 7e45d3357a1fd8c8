"""The settings, help, import and export dialogs."""
