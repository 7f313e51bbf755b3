BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0008');
CREATE TABLE attempt_notices (
	job_id BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	notices JSON NOT NULL, 
	CONSTRAINT pk_attempt_notices PRIMARY KEY (job_id, attempt)
);
CREATE TABLE attempts (
	job_id BIGINT NOT NULL,
	number INTEGER NOT NULL,
	cluster VARCHAR NOT NULL,
	replicas JSON NOT NULL,
	rate BIGINT NOT NULL,
	started_at BIGINT NOT NULL,
	running_at BIGINT,
	protected_until BIGINT NOT NULL,
	start_reason VARCHAR NOT NULL,
	stop JSON,
	ended_at BIGINT,
	outcome VARCHAR,
	exit_code INTEGER,
	end_reason VARCHAR NOT NULL,
	CONSTRAINT pk_attempts PRIMARY KEY (job_id, number),
	CONSTRAINT fk_attempts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "attempts" VALUES(1,1,'main','[{"node": "n1", "gpus": [0, 1, 2, 3, 4, 5, 6, 7], "need": {"gpus": 8, "millicpus": 60000, "memory": 515396075520}, "acknowledged": true, "started_at": 1728000000000, "ending": {"kind": "exited", "at": 1728000060000, "exit_code": 0, "detail": "", "stuck": false, "log_size": 0}}]',8000,1728000000000,1728000000000,1728003600000,'The GPUs were idle; a stands at 0.00.',NULL,1728000060000,'finished',0,'It exited with code 0.');
INSERT INTO "attempts" VALUES(2,1,'main','[{"node": "n1", "gpus": [0, 1, 2, 3, 4, 5, 6, 7], "need": {"gpus": 8, "millicpus": 60000, "memory": 515396075520}, "acknowledged": true, "started_at": 1728000120000, "ending": null}]',8000,1728000120000,1728000120000,1728007320000,'The GPUs were idle; a stands at 0.00.',NULL,NULL,NULL,NULL,'');
INSERT INTO "attempts" VALUES(3,1,'main','[{"node": "n2", "gpus": [0, 1, 2, 3, 4, 5, 6, 7], "need": {"gpus": 8, "millicpus": 60000, "memory": 515396075520}, "acknowledged": true, "started_at": 1728000120000, "ending": null}]',8000,1728000120000,1728000120000,1728000120000,'It is a free job, and no charged job could use these idle GPUs.','{"cause": "preempted", "at": 1728000180000, "reason": "Gave way to job 4: a free job gives way to any charged job.", "displacer": {"job_id": "4", "budget": "b", "owner": "b-person", "min_runtime": 3600000}}',NULL,NULL,NULL,'');
INSERT INTO "attempts" VALUES(103,1,'far','[{"node": "far1", "gpus": [0], "need": {"gpus": 1, "millicpus": 7058, "memory": 60634832414}, "acknowledged": true, "started_at": 1728000180000, "ending": null}]',1000,1728000180000,1728000180000,1728028980000,'It runs on the GPUs that are booked for its service.',NULL,NULL,NULL,NULL,'');
INSERT INTO "attempts" VALUES(101,1,'far','[{"node": "far1", "gpus": [8], "need": {"gpus": 0, "millicpus": 3529, "memory": 30317416207}, "mig": ["3g.40gb", 500], "acknowledged": true, "started_at": 1728000180000, "ending": null}]',500,1728000180000,1728000180000,1728003780000,'The GPUs were idle; c stands at 0.03, and calendars make its share 4.42 GPUs at this hour (2.83 on average).',NULL,NULL,NULL,NULL,'');
INSERT INTO "attempts" VALUES(102,1,'far','[{"node": "far1", "gpus": [2, 3], "need": {"gpus": 2, "millicpus": 14117, "memory": 121269664828}, "acknowledged": true, "started_at": 1728000180000, "ending": null}, {"node": "far1", "gpus": [4, 5], "need": {"gpus": 2, "millicpus": 14117, "memory": 121269664828}, "acknowledged": true, "started_at": 1728000180000, "ending": null}, {"node": "far1", "gpus": [6, 7], "need": {"gpus": 2, "millicpus": 14117, "memory": 121269664828}, "acknowledged": true, "started_at": 1728000180000, "ending": null}]',6000,1728000180000,1728000180000,1728003780000,'The GPUs were idle; c stands at 0.04, and calendars make its share 4.42 GPUs at this hour (2.83 on average). It has 3 of its 4 replicas, since more would have meant waiting.',NULL,NULL,NULL,NULL,'');
ALTER TABLE attempts ADD COLUMN requeued_by VARCHAR;
ALTER TABLE attempts ADD COLUMN signals JSON;
CREATE TABLE audit (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	at BIGINT NOT NULL,
	actor VARCHAR NOT NULL,
	action VARCHAR NOT NULL,
	subject VARCHAR NOT NULL,
	details JSON NOT NULL
);
INSERT INTO "audit" VALUES(1,1798195962716,'test','budgets.edit','budgets/1','{"note": "", "differences": []}');
INSERT INTO "audit" VALUES(2,1798278302959,'test','budgets.edit','budgets/2','{"note": "", "differences": []}');
CREATE TABLE barriers (
	id VARCHAR NOT NULL, 
	awaited JSON NOT NULL, 
	message VARCHAR NOT NULL, 
	CONSTRAINT pk_barriers PRIMARY KEY (id)
);
CREATE TABLE booked_charges (
	cluster VARCHAR NOT NULL, 
	budget_id VARCHAR NOT NULL, 
	booking VARCHAR NOT NULL, 
	node VARCHAR NOT NULL, 
	credit_for VARCHAR NOT NULL, 
	since BIGINT NOT NULL, 
	until BIGINT, 
	rate BIGINT NOT NULL, 
	CONSTRAINT pk_booked_charges PRIMARY KEY (cluster, budget_id, booking, node, credit_for, since)
);
INSERT INTO "booked_charges" VALUES('far','c','1','','',1728000180000,NULL,1000);
CREATE TABLE booking_status (
	booking_id BIGINT NOT NULL, 
	state VARCHAR NOT NULL, 
	message VARCHAR NOT NULL, 
	held_gpus INTEGER NOT NULL, 
	stakes JSON NOT NULL, 
	CONSTRAINT pk_booking_status PRIMARY KEY (booking_id), 
	CONSTRAINT fk_booking_status_booking_id FOREIGN KEY(booking_id) REFERENCES bookings (id)
);
INSERT INTO "booking_status" VALUES(1,'active','',1,'[{"node": "far1", "size": 1, "millicpus": null, "memory": null, "due": 1728000180000, "gpus": [0]}]');
INSERT INTO "booking_status" VALUES(2,'active','',1,'[{"node": "far1", "size": 1, "millicpus": null, "memory": null, "due": 1728000180000, "gpus": [1]}]');
CREATE TABLE bookings (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	author VARCHAR NOT NULL, 
	budget_id VARCHAR NOT NULL, 
	cluster VARCHAR NOT NULL, 
	gpus INTEGER NOT NULL, 
	since BIGINT NOT NULL, 
	reason VARCHAR NOT NULL, 
	warm_up BIGINT NOT NULL, 
	until BIGINT, 
	group_id BIGINT, 
	replicas INTEGER, 
	cancelled_by VARCHAR, 
	idempotency_key VARCHAR, 
	request_digest VARCHAR, 
	CONSTRAINT fk_bookings_budget_id FOREIGN KEY(budget_id) REFERENCES budgets (id), 
	CONSTRAINT uq_bookings_author_idempotency_key UNIQUE (author, idempotency_key)
);
INSERT INTO "bookings" VALUES(1,'a-person','c','far',1,1728000180000,'',30000,NULL,1,1,NULL,NULL,NULL);
INSERT INTO "bookings" VALUES(2,'a-person','c','far',1,1728000180000,'workshop',0,1728086580000,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE budget_terms (
	budget_id VARCHAR NOT NULL,
	version INTEGER NOT NULL,
	since BIGINT NOT NULL,
	until BIGINT,
	name VARCHAR NOT NULL,
	parent_id VARCHAR,
	share FLOAT NOT NULL,
	cluster_shares JSON NOT NULL,
	cap INTEGER,
	archived BOOLEAN NOT NULL, rules JSON,
	CONSTRAINT pk_budget_terms PRIMARY KEY (budget_id, version),
	CONSTRAINT fk_budget_terms_budget_id FOREIGN KEY(budget_id) REFERENCES budgets (id),
	CONSTRAINT fk_budget_terms_parent_id FOREIGN KEY(parent_id) REFERENCES budgets (id)
);
INSERT INTO "budget_terms" VALUES('a',1,1798195962704,NULL,'a',NULL,1.0,'{}',NULL,0,NULL);
INSERT INTO "budget_terms" VALUES('b',1,1798195962704,NULL,'b',NULL,1.0,'{}',NULL,0,NULL);
INSERT INTO "budget_terms" VALUES('c',2,1798278302921,NULL,'c',NULL,0.0,'{"far": 1}',NULL,0,'{"regions": ["eu"], "calendar": {"zone": "Asia/Tokyo", "hours": "09:00-18:00", "weekend": ["sat", "sun"], "holidays": [], "boost": 3.0}, "order": "shortest_first"}');
CREATE TABLE budgets (
	id VARCHAR NOT NULL,
	CONSTRAINT pk_budgets PRIMARY KEY (id)
);
INSERT INTO "budgets" VALUES('a');
INSERT INTO "budgets" VALUES('b');
INSERT INTO "budgets" VALUES('c');
CREATE TABLE charges (
	job_id BIGINT NOT NULL,
	attempt INTEGER NOT NULL,
	part INTEGER NOT NULL,
	cluster VARCHAR NOT NULL,
	budget_id VARCHAR,
	owner VARCHAR NOT NULL,
	lane VARCHAR NOT NULL,
	rate BIGINT NOT NULL,
	since BIGINT NOT NULL,
	granted_until BIGINT NOT NULL,
	until BIGINT,
	CONSTRAINT pk_charges PRIMARY KEY (job_id, attempt, part),
	CONSTRAINT fk_charges_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "charges" VALUES(1,1,0,'main','a','a-person','ordinary',8000,1728000000000,1728003600000,1728000060000);
INSERT INTO "charges" VALUES(2,1,0,'main','a','a-person','ordinary',8000,1728000120000,1728007320000,NULL);
INSERT INTO "charges" VALUES(3,1,0,'main',NULL,'None-person','ordinary',8000,1728000120000,1728000120000,NULL);
INSERT INTO "charges" VALUES(103,1,0,'far','c','a-person','ordinary',1000,1728000180000,1728003780000,NULL);
INSERT INTO "charges" VALUES(101,1,0,'far','c','a-person','ordinary',500,1728000180000,1728003780000,NULL);
INSERT INTO "charges" VALUES(102,1,0,'far','c','a-person','ordinary',6000,1728000180000,1728003780000,NULL);
CREATE TABLE dated_edits (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	author VARCHAR NOT NULL, 
	note VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	since BIGINT NOT NULL, 
	patch JSON NOT NULL, 
	moves JSON NOT NULL, 
	differences JSON NOT NULL, 
	until BIGINT, 
	message VARCHAR
, version INTEGER, overridden JSON);
CREATE TABLE demand_corrections (
	id INTEGER NOT NULL, 
	cluster VARCHAR NOT NULL, 
	budget_id VARCHAR NOT NULL, 
	since BIGINT NOT NULL, 
	until BIGINT NOT NULL, 
	rate BIGINT NOT NULL, 
	CONSTRAINT pk_demand_corrections PRIMARY KEY (id)
);
CREATE TABLE drafts (
	owner VARCHAR NOT NULL,
	patch JSON NOT NULL,
	CONSTRAINT pk_drafts PRIMARY KEY (owner),
	CONSTRAINT fk_drafts_owner FOREIGN KEY(owner) REFERENCES users (name)
);
CREATE TABLE earlier_settings (
	id VARCHAR NOT NULL, 
	settings JSON NOT NULL, 
	CONSTRAINT pk_earlier_settings PRIMARY KEY (id)
);
CREATE TABLE environments (
	id VARCHAR NOT NULL, 
	sealed BLOB NOT NULL, 
	CONSTRAINT pk_environments PRIMARY KEY (id)
);
CREATE TABLE extensions (
	id VARCHAR NOT NULL, 
	job_id BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	until BIGINT NOT NULL, 
	refusal VARCHAR, 
	remedy VARCHAR NOT NULL, 
	CONSTRAINT pk_extensions PRIMARY KEY (id), 
	CONSTRAINT fk_extensions_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE TABLE forecasts (
	job_id BIGINT NOT NULL, 
	made_at BIGINT NOT NULL, 
	details JSON NOT NULL, 
	run_time BIGINT, 
	CONSTRAINT pk_forecasts PRIMARY KEY (job_id), 
	CONSTRAINT fk_forecasts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "forecasts" VALUES(105,1728000180000,'{}',3600000);
CREATE TABLE gpu_use (
	job_id BIGINT NOT NULL,
	attempt INTEGER NOT NULL,
	replica INTEGER NOT NULL,
	samples JSON NOT NULL,
	last_mark BIGINT NOT NULL,
	idle_since BIGINT,
	CONSTRAINT pk_gpu_use PRIMARY KEY (job_id, attempt, replica)
);
CREATE TABLE grants (
	request_id BIGINT NOT NULL, 
	budget_id VARCHAR NOT NULL, 
	cluster VARCHAR NOT NULL, 
	version INTEGER NOT NULL, 
	dated_edit_id BIGINT, 
	aspect VARCHAR NOT NULL, 
	weight FLOAT, 
	due FLOAT, 
	last_earlier_edit BIGINT NOT NULL, 
	overridden_by INTEGER, 
	message VARCHAR, 
	CONSTRAINT pk_grants PRIMARY KEY (request_id), 
	CONSTRAINT fk_grants_request_id FOREIGN KEY(request_id) REFERENCES time_requests (id)
);
CREATE TABLE groups (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner VARCHAR NOT NULL, 
	submitted_at BIGINT NOT NULL, 
	name VARCHAR, 
	"limit" INTEGER, 
	idempotency_key VARCHAR, 
	request_digest VARCHAR, 
	CONSTRAINT fk_groups_owner FOREIGN KEY(owner) REFERENCES users (name), 
	CONSTRAINT uq_groups_owner_idempotency_key UNIQUE (owner, idempotency_key)
);
INSERT INTO "groups" VALUES(1,'a-person',1728000180000,NULL,NULL,NULL,NULL);
CREATE TABLE idle_time (
	day INTEGER NOT NULL,
	cluster VARCHAR NOT NULL,
	budget_id VARCHAR NOT NULL,
	person VARCHAR NOT NULL,
	amount BIGINT NOT NULL,
	CONSTRAINT pk_idle_time PRIMARY KEY (day, cluster, budget_id, person)
);
CREATE TABLE job_moves (
	job_id BIGINT NOT NULL,
	budget_id VARCHAR NOT NULL,
	CONSTRAINT pk_job_moves PRIMARY KEY (job_id),
	CONSTRAINT fk_job_moves_budget_id FOREIGN KEY(budget_id) REFERENCES budgets (id),
	CONSTRAINT fk_job_moves_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE TABLE job_progress (
	job_id BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	reported_at BIGINT NOT NULL, 
	figures JSON NOT NULL, 
	CONSTRAINT pk_job_progress PRIMARY KEY (job_id)
);
INSERT INTO "job_progress" VALUES(2,1,1728000150000,'{"total": 1000, "succeeded": 400, "failed": 1, "rate": 200.5, "seconds": 2.0, "seconds_left": 3.0, "cores": 8, "busy_cores": [7.5, 8.0]}');
CREATE TABLE job_status (
	job_id BIGINT NOT NULL,
	owner VARCHAR NOT NULL,
	budget_id VARCHAR,
	state VARCHAR NOT NULL,
	line VARCHAR,
	held BOOLEAN NOT NULL,
	cancelled BOOLEAN NOT NULL,
	queued_at BIGINT NOT NULL,
	attempts INTEGER NOT NULL,
	retries_used INTEGER NOT NULL,
	launch_failures INTEGER NOT NULL,
	ran_for BIGINT NOT NULL,
	truce JSON,
	exit_code INTEGER,
	ended_at BIGINT,
	note VARCHAR NOT NULL, terms JSON, gate VARCHAR, gate_details JSON, itinerary JSON, last_attempt BIGINT DEFAULT '0' NOT NULL, waiting_since BIGINT, disk_suspect_in BIGINT,
	CONSTRAINT pk_job_status PRIMARY KEY (job_id),
	CONSTRAINT fk_job_status_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "job_status" VALUES(1,'a-person','a','succeeded',NULL,0,0,1728000000000,1,0,0,60000,NULL,0,1728000060000,'It exited with code 0.',NULL,NULL,NULL,NULL,1,1728000000000,NULL);
INSERT INTO "job_status" VALUES(2,'a-person','a','running',NULL,0,0,1728000120000,1,0,0,0,NULL,NULL,NULL,'',NULL,NULL,NULL,NULL,1,1728000120000,NULL);
INSERT INTO "job_status" VALUES(3,'None-person',NULL,'stopping',NULL,0,0,1728000120000,1,0,0,0,NULL,NULL,NULL,'',NULL,NULL,NULL,NULL,1,1728000120000,NULL);
INSERT INTO "job_status" VALUES(4,'b-person','b','queued','ec34b68bde569515ffbd67cb',0,0,1728000180000,0,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["main"], "after": [], "min_runtime": 3600000, "grace": 10000}',NULL,NULL,NULL,0,1728000180000,NULL);
INSERT INTO "job_status" VALUES(5,'b-person','b','queued','ec34b68bde569515ffbd67cb',0,0,1728000180000,0,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["main"], "after": [], "min_runtime": 3600000, "grace": 10000}',NULL,NULL,NULL,0,1728000180000,NULL);
INSERT INTO "job_status" VALUES(6,'a-person','a','queued','1758bfd599aeca911e25cc55',0,0,1728000180000,0,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["main"], "after": [], "min_runtime": 3600000, "grace": 10000}',NULL,NULL,NULL,0,1728000180000,NULL);
INSERT INTO "job_status" VALUES(101,'a-person','c','running',NULL,0,0,1728000180000,1,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["far"], "after": [], "min_runtime": 3600000, "grace": 10000}',NULL,NULL,'{"openings": [["far", 1728000180000]], "reason": "It stays in far: budget c allows eu.", "counts_on": "far", "slot": null, "ran_in": null, "warning": "", "late_since": null, "open_clusters": ["far"], "urgency": 0, "length": 7}',1,1728000180000,NULL);
INSERT INTO "job_status" VALUES(102,'a-person','c','running',NULL,0,0,1728000180000,1,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["far"], "after": [], "min_runtime": 3600000, "grace": 10000}',NULL,NULL,'{"openings": [["far", 1728000180000]], "reason": "It stays in far: budget c allows eu.", "counts_on": "far", "slot": null, "ran_in": null, "warning": "", "late_since": null, "open_clusters": ["far"], "urgency": 0, "length": 7}',1,1728000180000,NULL);
INSERT INTO "job_status" VALUES(103,'a-person','c','running',NULL,0,0,1728000180000,1,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["far"], "after": [], "min_runtime": 3600000, "grace": 10000}',NULL,NULL,'{"openings": [["far", 1728000180000]], "reason": "It stays in far: budget c allows eu.", "counts_on": "far", "slot": null, "ran_in": null, "warning": "", "late_since": null, "open_clusters": ["far"], "urgency": 0, "length": 7}',1,1728000180000,NULL);
INSERT INTO "job_status" VALUES(104,'a-person','c','queued',NULL,0,0,1728000180000,0,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["far"], "after": [], "min_runtime": 3600000, "grace": 10000}','service','{"message": "It stands by. Its service starts it when booked GPUs are there that no other replica holds.", "awaited": [], "until": 0}','{"openings": [["far", 1728000180000]], "reason": "It stays in far: budget c allows eu.", "counts_on": "far", "slot": null, "ran_in": null, "warning": "", "late_since": null, "open_clusters": ["far"], "urgency": 0, "length": 7}',0,1728000180000,NULL);
INSERT INTO "job_status" VALUES(105,'a-person','c','queued',NULL,0,0,1728000180000,0,0,0,0,NULL,NULL,NULL,'','{"priority": 0, "clusters": ["far"], "after": [], "min_runtime": 3600000, "grace": 10000, "wishes": {"regions": ["eu"], "datasets": [], "near": null, "not_before": null, "deadline": null, "flexible": "cheapest", "estimate": null, "sponsor": null}}','flexible','{"message": "It stays in far: budget c allows eu, and the job allows eu. Its cheapest hours are on far from 2024-10-04 02:00:00 UTC: an estimated price of 1.00, against an estimated price of 2.95 at once on far.", "awaited": [], "until": 0}','{"openings": [["far", 1728007200000]], "reason": "It stays in far: budget c allows eu, and the job allows eu. Its cheapest hours are on far from 2024-10-04 02:00:00 UTC: an estimated price of 1.00, against an estimated price of 2.95 at once on far.", "counts_on": "far", "slot": {"cluster": "far", "since": 1728007200000, "until": 1728010800000, "gpus": 1}, "ran_in": null, "warning": "", "late_since": null, "open_clusters": [], "urgency": 0, "length": 7}',0,1728000180000,NULL);
ALTER TABLE job_status ADD COLUMN requeued_at BIGINT;
CREATE TABLE job_steps (
	job_id BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	started_at BIGINT NOT NULL, 
	ended_at BIGINT, 
	figures JSON NOT NULL, 
	CONSTRAINT pk_job_steps PRIMARY KEY (job_id, attempt, number)
);
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	owner VARCHAR NOT NULL,
	name VARCHAR,
	budget_id VARCHAR,
	free BOOLEAN NOT NULL,
	spec JSON NOT NULL,
	submitted_at BIGINT NOT NULL,
	idempotency_key VARCHAR,
	request_digest VARCHAR,
	held_by VARCHAR,
	cancelled_by VARCHAR, group_id BIGINT, member INTEGER, replaced_by BIGINT, wanted_attempts INTEGER, job_class VARCHAR, environment_id VARCHAR,
	CONSTRAINT fk_jobs_budget_id FOREIGN KEY(budget_id) REFERENCES budgets (id),
	CONSTRAINT fk_jobs_owner FOREIGN KEY(owner) REFERENCES users (name),
	CONSTRAINT uq_jobs_owner_idempotency_key UNIQUE (owner, idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'a-person',NULL,'a',0,'{"command": ["true"], "name": null, "gpus": 8, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["main"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0}',1728000000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(2,'a-person',NULL,'a',0,'{"command": ["true"], "name": null, "gpus": 8, "replicas": 1, "budget": null, "min_runtime": "2h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["main"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0}',1728000120000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(3,'None-person',NULL,NULL,1,'{"command": ["true"], "name": null, "gpus": 8, "replicas": 1, "budget": null, "min_runtime": "0s", "resumable": true, "grace": "1m", "env": {}, "priority": 0, "clusters": ["main"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0}',1728000120000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'b-person',NULL,'b',0,'{"command": ["true"], "name": null, "gpus": 8, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["main"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0}',1728000180000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'b-person',NULL,'b',0,'{"command": ["true"], "name": null, "gpus": 8, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["main"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0}',1728000180000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(6,'a-person',NULL,'a',0,'{"command": ["true"], "name": null, "gpus": 4, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["main"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0}',1728000180000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(101,'a-person',NULL,'c',0,'{"command": ["true"], "name": null, "gpus": 0, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["far"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0, "on_disconnect": null, "stop_signal": null, "snapshot": null, "environment": null, "image": null, "mounts": [], "shm_size": null, "secrets": [], "signed_in": false, "after": [], "after_failure": [], "after_end": [], "notify": [], "notify_on": [], "session": false, "class": null, "gpu_types": [], "regions": [], "labels": {}, "datasets": [], "near": null, "mig": "3g.40gb", "require_same": null, "prefer_same": null, "min_replicas": null, "not_before": null, "deadline": null, "estimate": null, "flexible": null}',1728000180000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(102,'a-person',NULL,'c',0,'{"command": ["true"], "name": null, "gpus": 2, "replicas": 4, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["far"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0, "on_disconnect": null, "stop_signal": null, "snapshot": null, "environment": null, "image": null, "mounts": [], "shm_size": null, "secrets": [], "signed_in": false, "after": [], "after_failure": [], "after_end": [], "notify": [], "notify_on": [], "session": false, "class": null, "gpu_types": [], "regions": [], "labels": {}, "datasets": [], "near": null, "mig": null, "require_same": "rack", "prefer_same": null, "min_replicas": 2, "not_before": null, "deadline": null, "estimate": null, "flexible": null}',1728000180000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(103,'a-person',NULL,'c',0,'{"command": ["true"], "name": null, "gpus": 1, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["far"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0, "on_disconnect": null, "stop_signal": null, "snapshot": null, "environment": null, "image": null, "mounts": [], "shm_size": null, "secrets": [], "signed_in": false, "after": [], "after_failure": [], "after_end": [], "notify": [], "notify_on": [], "session": false, "class": null, "gpu_types": [], "regions": [], "labels": {}, "datasets": [], "near": null, "mig": null, "require_same": null, "prefer_same": null, "min_replicas": null, "not_before": null, "deadline": null, "estimate": null, "flexible": null, "service": true}',1728000180000,NULL,NULL,NULL,NULL,1,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(104,'a-person',NULL,'c',0,'{"command": ["true"], "name": null, "gpus": 1, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["far"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0, "on_disconnect": null, "stop_signal": null, "snapshot": null, "environment": null, "image": null, "mounts": [], "shm_size": null, "secrets": [], "signed_in": false, "after": [], "after_failure": [], "after_end": [], "notify": [], "notify_on": [], "session": false, "class": null, "gpu_types": [], "regions": [], "labels": {}, "datasets": [], "near": null, "mig": null, "require_same": null, "prefer_same": null, "min_replicas": null, "not_before": null, "deadline": null, "estimate": null, "flexible": null, "service": true}',1728000180000,NULL,NULL,NULL,NULL,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(105,'a-person',NULL,'c',0,'{"command": ["true"], "name": null, "gpus": 1, "replicas": 1, "budget": null, "min_runtime": "1h", "resumable": true, "grace": "10s", "env": {}, "priority": 0, "clusters": ["far"], "cpus": null, "memory": null, "workdir": null, "timeout": null, "retries": 0, "on_disconnect": null, "stop_signal": null, "snapshot": null, "environment": null, "image": null, "mounts": [], "shm_size": null, "secrets": [], "signed_in": false, "after": [], "after_failure": [], "after_end": [], "notify": [], "notify_on": [], "session": false, "class": null, "gpu_types": [], "regions": ["eu"], "labels": {}, "datasets": [], "near": null, "mig": null, "require_same": null, "prefer_same": null, "min_replicas": null, "not_before": null, "deadline": null, "estimate": null, "flexible": "cheapest"}',1728000180000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'batch',NULL);
CREATE TABLE leader (
	role VARCHAR NOT NULL,
	epoch BIGINT NOT NULL, holder VARCHAR DEFAULT '' NOT NULL, renewed_at BIGINT DEFAULT '0' NOT NULL,
	CONSTRAINT pk_leader PRIMARY KEY (role)
);
CREATE TABLE ledger (
	id INTEGER NOT NULL,
	day INTEGER NOT NULL,
	resource VARCHAR NOT NULL,
	cluster VARCHAR NOT NULL,
	budget_id VARCHAR,
	person VARCHAR,
	used BIGINT NOT NULL,
	free BIGINT NOT NULL,
	entitled BIGINT NOT NULL,
	owed BIGINT NOT NULL,
	CONSTRAINT pk_ledger PRIMARY KEY (id)
);
CREATE TABLE levels (
	kind VARCHAR NOT NULL,
	cluster VARCHAR NOT NULL,
	budget_id VARCHAR NOT NULL,
	since BIGINT NOT NULL,
	until BIGINT,
	rate BIGINT NOT NULL, cap BIGINT,
	CONSTRAINT pk_levels PRIMARY KEY (kind, cluster, budget_id, since)
);
INSERT INTO "levels" VALUES('entitlement','main','a',1727395200000,NULL,8000,NULL);
INSERT INTO "levels" VALUES('entitlement','main','b',1727395200000,NULL,8000,NULL);
INSERT INTO "levels" VALUES('demand','main','a',1728000000000,1728000060000,8000,NULL);
INSERT INTO "levels" VALUES('demand','main','a',1728000120000,1728000180000,8000,NULL);
INSERT INTO "levels" VALUES('demand','main','b',1728000180000,NULL,16000,NULL);
INSERT INTO "levels" VALUES('demand','main','a',1728000180000,NULL,12000,NULL);
INSERT INTO "levels" VALUES('entitlement','far','a',1728000180000,NULL,2041,NULL);
INSERT INTO "levels" VALUES('entitlement','far','b',1728000180000,NULL,2041,NULL);
INSERT INTO "levels" VALUES('entitlement','far','c',1728000180000,NULL,4418,NULL);
INSERT INTO "levels" VALUES('demand','far','c',1728000180000,NULL,8000,NULL);
CREATE TABLE maintenance_windows (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	author VARCHAR NOT NULL, 
	nodes JSON NOT NULL, 
	length BIGINT NOT NULL, 
	reason VARCHAR NOT NULL, 
	since BIGINT NOT NULL, 
	cluster VARCHAR, 
	repeat VARCHAR, 
	zone VARCHAR, 
	cancelled_by VARCHAR, 
	cancelled_openings JSON
);
INSERT INTO "maintenance_windows" VALUES(1,'a-person','["sick"]',3600000,'firmware',1728000000000,NULL,'0 9 1 1 *','Europe/Berlin',NULL,NULL);
CREATE TABLE memberships (
	budget_id VARCHAR NOT NULL,
	person VARCHAR NOT NULL,
	role VARCHAR NOT NULL,
	CONSTRAINT pk_memberships PRIMARY KEY (budget_id, person),
	CONSTRAINT fk_memberships_budget_id FOREIGN KEY(budget_id) REFERENCES budgets (id),
	CONSTRAINT fk_memberships_person FOREIGN KEY(person) REFERENCES users (name)
);
CREATE TABLE node_events (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	node VARCHAR NOT NULL, 
	at BIGINT NOT NULL, 
	kind VARCHAR NOT NULL, 
	text VARCHAR NOT NULL
);
INSERT INTO "node_events" VALUES(1,'sick',1728000180000,'fault','It was found that GPU 0 reported Xid 48.');
INSERT INTO "node_events" VALUES(2,'sick',1728000180000,'fault','It was found that jobs failed to launch.');
INSERT INTO "node_events" VALUES(3,'sick',1728000180000,'drained','It is drained, since a-person asked for a repair.');
INSERT INTO "node_events" VALUES(4,'rolled',1728000180000,'drained','It is drained, since it is its turn in a-person''s rollout 1.');
INSERT INTO "node_events" VALUES(5,'rolled',1728000180000,'step','The step reboot begins.');
INSERT INTO "node_events" VALUES(6,'sick',1728000180000,'step','The step verification begins.');
INSERT INTO "node_events" VALUES(7,'sick',1728000180000,'step_ended','The step verification failed (it exited with 1).');
INSERT INTO "node_events" VALUES(8,'sick',1728000180000,'step','The step reset_gpu begins.');
INSERT INTO "node_events" VALUES(9,'sick',1728000180000,'step_ended','The step reset_gpu failed (it exited with 1).');
INSERT INTO "node_events" VALUES(10,'sick',1728000180000,'needs_human','Node sick needs a person. It was drained since a-person asked for a repair, and the ladder has no step left for that. Now GPU 0 reported Xid 48; jobs failed to launch. Tried: verification failed (it exited with 1); reset_gpu failed (it exited with 1). When it is mended, `allot nodes repair sick` verifies it and returns it.');
CREATE TABLE node_status (
	name VARCHAR NOT NULL,
	gpus INTEGER NOT NULL,
	millicpus BIGINT NOT NULL,
	memory BIGINT NOT NULL,
	reachable BOOLEAN NOT NULL,
	seen_at BIGINT,
	drains JSON NOT NULL,
	withheld JSON NOT NULL,
	state VARCHAR NOT NULL,
	idle_gpus INTEGER NOT NULL,
	jobs JSON NOT NULL,
	drained_by BIGINT, health JSON, devices JSON,
	CONSTRAINT pk_node_status PRIMARY KEY (name),
	CONSTRAINT fk_node_status_name FOREIGN KEY(name) REFERENCES nodes (name)
);
INSERT INTO "node_status" VALUES('n1',8,64000,549755813888,1,NULL,'{}','[]','ready',0,'["2"]',NULL,NULL,NULL);
INSERT INTO "node_status" VALUES('n2',8,64000,549755813888,1,NULL,'{}','[]','ready',0,'["3"]',NULL,NULL,NULL);
INSERT INTO "node_status" VALUES('sick',0,1000,1073741824,1,NULL,'{"repair": "a-person asked for a repair"}','[]','needs_human',0,'[]',NULL,'{"found": [{"check": "xid", "detail": "GPU 0 reported Xid 48", "cure": "reset", "harm": "certain", "gpus": [0]}], "suspected": {"launches": {"check": "launches", "detail": "jobs failed to launch", "cure": "reboot", "harm": "none", "gpus": []}}, "failing": {"xid": 1728000180000, "launches": 1728000180000}, "outbreaks": {}, "foreign": [1], "failed_launches": [[1728000180000, "a-person"]], "repair": {"since": 1728000180000, "reason": "a-person asked for a repair", "asked_by": "a-person", "rollout": null, "tasks": [{"id": "1728000180000-0", "step": {"name": "verification", "action": "verify", "timeout": 300000, "command": [], "only_for": []}, "given_at": 1728000180000, "is_accepted": true, "result": "failed", "detail": "it exited with 1"}, {"id": "1728000180000-1", "step": {"name": "reset_gpu", "action": "reset_gpu", "timeout": 60000, "command": ["reset"], "only_for": ["xid"]}, "given_at": 1728000180000, "is_accepted": true, "result": "failed", "detail": "it exited with 1"}], "task": null, "gave_up": "the ladder has no step left for that"}, "is_over_limit": false, "returns": [1728000000000], "slate": 2}',NULL);
INSERT INTO "node_status" VALUES('rolled',0,1000,1073741824,1,NULL,'{"repair": "it is its turn in a-person''s rollout 1"}','[]','repairing',0,'[]',NULL,'{"found": [], "suspected": {}, "failing": {}, "outbreaks": {}, "foreign": [], "failed_launches": [], "repair": {"since": 1728000180000, "reason": "it is its turn in a-person''s rollout 1", "asked_by": "a-person", "rollout": "1", "tasks": [], "task": {"id": "1728000180000-0", "step": {"name": "reboot", "action": "reboot", "timeout": 3600000, "command": ["upgrade"], "only_for": []}, "given_at": 1728000180000, "is_accepted": false, "result": null, "detail": ""}, "gave_up": ""}, "is_over_limit": false, "returns": [], "slate": 0}',NULL);
INSERT INTO "node_status" VALUES('far1',8,64000,549755813888,1,NULL,'{}','[]','ready',0,'["101", "102", "103"]',NULL,NULL,'{"instances": [["3g.40gb", 500]], "groups": [[0, 1], [2, 3]]}');
CREATE TABLE nodes (
	name VARCHAR NOT NULL,
	cluster VARCHAR NOT NULL,
	token_digest VARCHAR,
	hardware JSON,
	drain_reason VARCHAR,
	CONSTRAINT pk_nodes PRIMARY KEY (name),
	CONSTRAINT uq_nodes_token_digest UNIQUE (token_digest)
);
INSERT INTO "nodes" VALUES('n1','main','n1',NULL,NULL);
INSERT INTO "nodes" VALUES('n2','main','n2',NULL,NULL);
INSERT INTO "nodes" VALUES('sick','main','sick',NULL,NULL);
INSERT INTO "nodes" VALUES('rolled','main','rolled',NULL,NULL);
INSERT INTO "nodes" VALUES('far1','far','far1','{"gpus": 8, "gpu_model": null, "virtual": true, "millicpus": 64000, "memory": 549755813888, "address": "far1", "mig": [{"profile": "3g.40gb", "part": 500}], "gpu_groups": [[0, 1], [2, 3]]}',NULL);
CREATE TABLE notifications (
	id VARCHAR NOT NULL,
	subject VARCHAR NOT NULL,
	job_id BIGINT NOT NULL,
	attempt INTEGER NOT NULL,
	event VARCHAR NOT NULL,
	destination VARCHAR NOT NULL,
	text VARCHAR NOT NULL,
	at BIGINT NOT NULL,
	state VARCHAR NOT NULL,
	tries INTEGER NOT NULL,
	due_at BIGINT NOT NULL,
	trouble VARCHAR,
	CONSTRAINT pk_notifications PRIMARY KEY (id)
);
CREATE TABLE outbox (
	id INTEGER NOT NULL,
	topic VARCHAR NOT NULL,
	job_id BIGINT,
	details JSON NOT NULL, at BIGINT,
	CONSTRAINT pk_outbox PRIMARY KEY (id)
);
INSERT INTO "outbox" VALUES(2,'alert',NULL,'{"node": "sick", "at": 1728000180000, "kind": "needs_human", "text": "Node sick needs a person. It was drained since a-person asked for a repair, and the ladder has no step left for that. Now GPU 0 reported Xid 48; jobs failed to launch. Tried: verification failed (it exited with 1); reset_gpu failed (it exited with 1). When it is mended, `allot nodes repair sick` verifies it and returns it."}',NULL);
CREATE TABLE previews (
	id VARCHAR NOT NULL,
	owner VARCHAR NOT NULL,
	state VARCHAR NOT NULL,
	progress FLOAT NOT NULL,
	requested_at BIGINT NOT NULL,
	touched_at BIGINT NOT NULL,
	patch JSON NOT NULL,
	moves JSON NOT NULL,
	differences JSON NOT NULL,
	message VARCHAR,
	result JSON,
	CONSTRAINT pk_previews PRIMARY KEY (id)
);
CREATE TABLE promises (
	job_id BIGINT NOT NULL,
	cluster VARCHAR NOT NULL,
	nodes JSON NOT NULL,
	start_by BIGINT NOT NULL,
	made_at BIGINT NOT NULL,
	firm BOOLEAN NOT NULL,
	lane VARCHAR NOT NULL,
	basis VARCHAR NOT NULL,
	reason VARCHAR NOT NULL,
	message VARCHAR NOT NULL,
	CONSTRAINT pk_promises PRIMARY KEY (job_id),
	CONSTRAINT fk_promises_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "promises" VALUES(4,'main','["n2"]',1728000240000,1728000180000,1,'ordinary','It needs 8 GPUs, which are coming free from 1 attempt being stopped for it.','coming_free','It needs 8 GPUs, which are coming free from 1 attempt being stopped for it. They are held for it: it starts by 2024-10-04 00:04:00 UTC.');
INSERT INTO "promises" VALUES(5,'main','["n1"]',1728007330000,1728000180000,0,'ordinary','It needs 8 GPUs on main, and 8 of them are protected until 2024-10-04 02:02:00 UTC.','protected','It needs 8 GPUs on main, and 8 of them are protected until 2024-10-04 02:02:00 UTC. They are held for it: it starts by 2024-10-04 02:02:10 UTC.');
CREATE TABLE reopenings (
	id INTEGER NOT NULL,
	so_far BIGINT NOT NULL,
	CONSTRAINT pk_reopenings PRIMARY KEY (id)
);
INSERT INTO "reopenings" VALUES(1,0);
CREATE TABLE reports (
	id VARCHAR NOT NULL,
	owner VARCHAR NOT NULL,
	"query" JSON NOT NULL,
	requested_at BIGINT NOT NULL,
	state VARCHAR NOT NULL,
	message VARCHAR,
	as_csv VARCHAR,
	as_json VARCHAR,
	CONSTRAINT pk_reports PRIMARY KEY (id)
);
CREATE TABLE revisions (
	version INTEGER NOT NULL,
	at BIGINT NOT NULL,
	author VARCHAR NOT NULL,
	note VARCHAR NOT NULL,
	differences JSON NOT NULL, patch JSON,
	CONSTRAINT pk_revisions PRIMARY KEY (version)
);
INSERT INTO "revisions" VALUES(1,1798195962704,'test','','[]',NULL);
INSERT INTO "revisions" VALUES(2,1798278302921,'test','','[]',NULL);
CREATE TABLE rollout_status (
	rollout_id BIGINT NOT NULL,
	state VARCHAR NOT NULL,
	message VARCHAR NOT NULL,
	done JSON NOT NULL,
	CONSTRAINT pk_rollout_status PRIMARY KEY (rollout_id),
	CONSTRAINT fk_rollout_status_rollout_id FOREIGN KEY(rollout_id) REFERENCES rollouts (id)
);
INSERT INTO "rollout_status" VALUES(1,'running','','[]');
CREATE TABLE rollouts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	author VARCHAR NOT NULL, 
	created_at BIGINT NOT NULL, 
	nodes JSON NOT NULL, 
	command JSON NOT NULL, 
	reboot BOOLEAN NOT NULL, 
	at_once INTEGER NOT NULL, 
	timeout BIGINT NOT NULL, 
	takes_drained BOOLEAN NOT NULL, 
	cancelled_by VARCHAR
);
INSERT INTO "rollouts" VALUES(1,'a-person',1728000000000,'["rolled"]','["upgrade"]',1,1,3600000,0,NULL);
CREATE TABLE receipts (
	id VARCHAR NOT NULL,
	entries VARCHAR NOT NULL,
	at BIGINT NOT NULL,
	notice VARCHAR NOT NULL,
	address VARCHAR,
	CONSTRAINT pk_receipts PRIMARY KEY (id)
);
CREATE INDEX ix_receipts_at ON receipts (at);
CREATE TABLE scripts (
	id VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	content BLOB NOT NULL, 
	CONSTRAINT pk_scripts PRIMARY KEY (id)
);
CREATE TABLE secrets (
	owner VARCHAR NOT NULL,
	name VARCHAR NOT NULL,
	sealed BLOB NOT NULL,
	set_at BIGINT NOT NULL,
	CONSTRAINT pk_secrets PRIMARY KEY (owner, name),
	CONSTRAINT fk_secrets_owner FOREIGN KEY(owner) REFERENCES users (name)
);
CREATE TABLE set_aside (
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	since BIGINT NOT NULL, 
	error VARCHAR NOT NULL, 
	CONSTRAINT pk_set_aside PRIMARY KEY (kind, name)
);
CREATE TABLE settled_days (
	day INTEGER NOT NULL,
	CONSTRAINT pk_settled_days PRIMARY KEY (day)
);
CREATE TABLE shared_lists (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	lists JSON NOT NULL
);
CREATE TABLE sign_ins (
	digest VARCHAR NOT NULL,
	token_id VARCHAR NOT NULL,
	is_link BOOLEAN NOT NULL,
	expires_at BIGINT NOT NULL,
	CONSTRAINT pk_sign_ins PRIMARY KEY (digest),
	CONSTRAINT fk_sign_ins_token_id FOREIGN KEY(token_id) REFERENCES tokens (id)
);
CREATE TABLE site (
	id VARCHAR NOT NULL,
	settings JSON NOT NULL, revision BIGINT DEFAULT '0' NOT NULL, simulated_until BIGINT, attempt_floor BIGINT DEFAULT '0' NOT NULL, last_restored_job BIGINT DEFAULT '0' NOT NULL,
	CONSTRAINT pk_site PRIMARY KEY (id)
);
INSERT INTO "site" VALUES('test','{"clusters": [{"name": "main"}, {"name": "far", "region": "eu", "topology": {"rack": {"r1": ["far1"]}}, "price": {"start": "2024-10-04T00:00:00+00:00", "step": "1h", "values": [3, 2, 1, 4]}}]}',1,NULL,0,0);
CREATE TABLE time_requests (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	requester VARCHAR NOT NULL, 
	budget_id VARCHAR NOT NULL, 
	cluster VARCHAR NOT NULL, 
	gpus FLOAT NOT NULL, 
	reason VARCHAR NOT NULL, 
	requested_at BIGINT NOT NULL, 
	state VARCHAR NOT NULL, 
	until BIGINT, 
	decided_by VARCHAR, 
	answer VARCHAR
);
CREATE TABLE tokens (
	id VARCHAR NOT NULL,
	owner VARCHAR NOT NULL,
	digest VARCHAR NOT NULL,
	label VARCHAR NOT NULL,
	created_at BIGINT NOT NULL,
	revoked_at BIGINT, job_id BIGINT, scope VARCHAR, expires_at BIGINT,
	CONSTRAINT pk_tokens PRIMARY KEY (id),
	CONSTRAINT fk_tokens_owner FOREIGN KEY(owner) REFERENCES users (name),
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
CREATE TABLE users (
	name VARCHAR NOT NULL,
	admin BOOLEAN NOT NULL,
	account VARCHAR,
	disabled BOOLEAN NOT NULL, subject VARCHAR,
	CONSTRAINT pk_users PRIMARY KEY (name)
);
INSERT INTO "users" VALUES('a-person',0,NULL,0,NULL);
INSERT INTO "users" VALUES('None-person',0,NULL,0,NULL);
INSERT INTO "users" VALUES('b-person',0,NULL,0,NULL);
CREATE TABLE waits (
	line VARCHAR NOT NULL,
	reason VARCHAR NOT NULL,
	message VARCHAR NOT NULL,
	CONSTRAINT pk_waits PRIMARY KEY (line)
);
CREATE INDEX ix_audit_actor ON audit (actor);
CREATE INDEX ix_audit_subject ON audit (subject);
CREATE INDEX ix_ledger_day ON ledger (day);
CREATE INDEX ix_levels_kind_until ON levels (kind, until);
CREATE INDEX ix_outbox_topic ON outbox (topic);
CREATE INDEX ix_reports_state ON reports (state);
CREATE INDEX ix_budget_terms_until ON budget_terms (until);
CREATE INDEX ix_jobs_budget_id_id ON jobs (budget_id, id);
CREATE INDEX ix_jobs_name ON jobs (name);
CREATE INDEX ix_jobs_owner_id ON jobs (owner, id);
CREATE INDEX ix_memberships_person ON memberships (person);
CREATE INDEX ix_tokens_owner ON tokens (owner);
CREATE INDEX ix_attempts_ended_at ON attempts (ended_at);
CREATE INDEX ix_charges_until ON charges (until);
CREATE INDEX ix_job_moves_budget_id ON job_moves (budget_id);
CREATE INDEX ix_job_status_state_job_id_owner ON job_status (state, job_id, owner);
CREATE INDEX ix_charges_lane ON charges (lane) WHERE lane = 'starved';
CREATE INDEX ix_previews_state ON previews (state);
CREATE INDEX ix_jobs_group_id_member ON jobs (group_id, member) WHERE group_id IS NOT NULL;
CREATE INDEX ix_jobs_group_id_id ON jobs (group_id, id) WHERE group_id IS NOT NULL;
CREATE INDEX ix_notifications_subject ON notifications (subject);
CREATE INDEX ix_notifications_state_due_at ON notifications (state, due_at);
CREATE UNIQUE INDEX ix_users_subject ON users (subject);
CREATE INDEX ix_jobs_job_class_id ON jobs (job_class, id) WHERE job_class IS NOT NULL;
CREATE INDEX ix_booking_status_state ON booking_status (state);
CREATE INDEX ix_node_events_node_id ON node_events (node, id);
CREATE INDEX ix_job_status_ended_at_job_id_owner ON job_status (ended_at, job_id, owner) WHERE ended_at IS NOT NULL;
CREATE INDEX ix_dated_edits_state ON dated_edits (state);
CREATE INDEX ix_time_requests_state ON time_requests (state);
CREATE INDEX ix_demand_corrections_until ON demand_corrections (until);
CREATE INDEX ix_booked_charges_until ON booked_charges (until);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('audit',2);
INSERT INTO "sqlite_sequence" VALUES('jobs',105);
INSERT INTO "sqlite_sequence" VALUES('groups',1);
INSERT INTO "sqlite_sequence" VALUES('bookings',2);
INSERT INTO "sqlite_sequence" VALUES('maintenance_windows',1);
INSERT INTO "sqlite_sequence" VALUES('rollouts',1);
INSERT INTO "sqlite_sequence" VALUES('node_events',10);
INSERT INTO "sqlite_sequence" VALUES('dated_edits',0);
INSERT INTO "sqlite_sequence" VALUES('time_requests',0);
COMMIT;
