"""Photos, their files and the library's root directories."""
