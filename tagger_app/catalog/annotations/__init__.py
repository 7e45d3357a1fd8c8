"""The user's annotations and reviews, with their CSV import and export."""
