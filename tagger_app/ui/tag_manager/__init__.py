"""The page for editing the tag tree and each tag's threshold."""
