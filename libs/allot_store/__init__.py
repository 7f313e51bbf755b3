"""The database: tables, migrations, transactions, and the queries that more than one service needs."""
