"""The catalog database: schema, migrations, queries, edits and undo. No other package uses SQL.

The subpackages import each other in one direction: `photos` > `tags`, `keywords` > `annotations` >
`search` > `models`. The modules beside them are shared by all, except `catalog`, `migrator` and `backups`,
which open and copy a catalog.
"""
