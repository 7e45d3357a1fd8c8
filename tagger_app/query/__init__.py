"""The search language: parses, describes and completes queries. Uses neither Qt nor SQL."""
