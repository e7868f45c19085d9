# Database clients and the frameworks that reset databases.
psql pgcli:
  flags: -c|--command= -f|--file= -h|--host= -p|--port= -U|--username= -d|--dbname= -v|--set= -o|--output= -F= -P=
  network: true
  opaque: true
  sql: -c -f#script stdin
  writes: -o
mysql mariadb mycli:
  flags: -e|--execute= -h|--host= -P|--port= -u|--user= -p|--password=? -D|--database= -S=
  network: true
  opaque: true
  sql: -e stdin
? sqlcmd clickhouse-client clickhouse cqlsh cockroach snowsql cypher-shell trino presto beeline hive spark-sql
  usql sqlplus influx mongosh mongo snow impala-shell isql vsql ysqlsh ycqlsh arangosh mysqlsh sqlline ksql
: flags: -e|--execute|-execute|-Q|-q|--query|--eval|-c|--command= -h|--host= -S= -u|-U|--user= -P= -d=
  network: true
  opaque: true
  sql: -e stdin args
# A file database is restored with the workspace, so only its place matters.
sqlite3 duckdb:
  style: words
  flags: -cmd= -c= -separator= -init=
  opaque: true
  cases:
    - { word: ":memory:" }
    - { value: { 2..: "*drop *|*delete *|*update *|*insert *|*alter *" }, writes: 1 }
    - { value: { "2": "*" }, reads: 1 }
    - { unless: -readonly, writes: 1 }
    - { reads: 1 }
redis-cli valkey-cli keydb-cli:
  flags: -h= -p= -a= -n= -u= -s= --user= --pass= --pattern=
  network: true
  opaque: true
  sql: 1|stdin
dropdb dropuser pg_dropcluster pg_resetwal kafka-delete-records kafka-delete-records.sh: { hazard: database-delete }
pg_restore mongorestore mongoimport:
  flags: -c|--clean
  network: true
  opaque: true
  cases: [{ flag: --clean|--drop, hazard: database-delete }]
pg_dump pg_dumpall mysqldump mongodump: { flags: -f|--file|--result-file|--out=, network: true, opaque: true, writes: -f }
mysqladmin mariadb-admin: { network: true, opaque: true, cases: [{ word: drop|shutdown, hazard: database-delete }] }
etcdctl consul vault rabbitmqctl rabbitmqadmin nats kafka-topics kafka-topics.sh nodetool:
  network: true
  opaque: true
  cases:
    - { word: del|delete|delete_*|destroy|purge*|reset|rm|disable|truncate*, hazard: database-delete }
    - { flag: --delete, hazard: database-delete }
? rails rake artisan django-admin manage.py prisma sequelize sequelize-cli typeorm liquibase diesel sqlx dbmate
  knex goose migrate drizzle-kit drush mikro-orm sqitch
: opaque: true
  cases:
    - word: >-
        db:drop*|db:reset|db:purge*|db:wipe|db:truncate_all|migrate:fresh|migrate:reset|schema:drop|flush|
        reset_db|reset|drop|dropAll|drop-all|*:drop|sql-drop
      hazard: database-delete
    - { word: migrate:rollback|down, flag: --all|-all, hazard: database-delete }
    - { word: push, flag: --force, hazard: database-delete }
    - { flag: --force-reset|--accept-data-loss, hazard: database-delete }
    - { word: release, hazard: publish }
alembic: { opaque: true, cases: [{ sub: downgrade base, hazard: database-delete }] }
flyway: { style: words, opaque: true, cases: [{ word: clean, hazard: database-delete }] }
