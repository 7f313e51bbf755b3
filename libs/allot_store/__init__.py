"""The database and the blob stores: tables, migrations, transactions, backups, and the queries that services share.

Other packages import `tables`, `db`, `repositories`, `journal`, `budget_edits` with its `patches`, `snapshot`, `blobs`,
`backups`, `schema` and `seed`. The other modules inside those folders are private.
"""
