"""The virtualized thumbnail grid."""
