CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
CREATE TABLE workspace (
	id TEXT NOT NULL, 
	CONSTRAINT workspace_key PRIMARY KEY (id)
);
CREATE TABLE audit_entries (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	user_id TEXT NOT NULL, 
	user_name TEXT NOT NULL, 
	token_id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	operation TEXT NOT NULL, 
	target TEXT NOT NULL, 
	team_id TEXT, 
	outcome TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	trace_id TEXT NOT NULL, 
	proposal_id TEXT, 
	CONSTRAINT audit_entries_key PRIMARY KEY (seq), 
	CONSTRAINT audit_entries_unique_id UNIQUE (id)
);
CREATE INDEX audit_entries_by_trace_id ON audit_entries (trace_id);
CREATE TABLE replays (
	"key" TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	encrypted_answer TEXT NOT NULL, 
	was_sealed BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT replays_key PRIMARY KEY ("key")
);
CREATE INDEX replays_by_created_at ON replays (created_at);
CREATE TABLE runtimes (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	protected BOOLEAN NOT NULL, 
	open_to_agents BOOLEAN NOT NULL, 
	max_workers BIGINT, 
	ray TEXT, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT runtimes_key PRIMARY KEY (seq), 
	CONSTRAINT runtimes_unique_id UNIQUE (id), 
	CONSTRAINT runtimes_unique_name UNIQUE (name)
);
CREATE TABLE search_terms (
	id INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	record_seq BIGINT NOT NULL, 
	text TEXT NOT NULL, 
	words TEXT, 
	CONSTRAINT search_terms_key PRIMARY KEY (id)
);
CREATE INDEX search_terms_by_kind_record_seq ON search_terms (kind, record_seq);
CREATE TABLE teams (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	is_default BOOLEAN NOT NULL, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT teams_key PRIMARY KEY (seq), 
	CONSTRAINT teams_unique_id UNIQUE (id), 
	CONSTRAINT teams_unique_name UNIQUE (name)
);
CREATE TABLE users (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	password_hash TEXT, 
	recovery_hash TEXT, 
	disabled BOOLEAN NOT NULL, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT users_key PRIMARY KEY (seq), 
	CONSTRAINT users_unique_id UNIQUE (id), 
	CONSTRAINT users_unique_name UNIQUE (name)
);
CREATE TABLE uses (
	owner_id TEXT NOT NULL, 
	used_id TEXT NOT NULL, 
	CONSTRAINT uses_key PRIMARY KEY (owner_id, used_id)
);
CREATE INDEX uses_by_used_id ON uses (used_id);
CREATE TABLE applications (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	"key" TEXT NOT NULL, 
	release BIGINT, 
	team_id TEXT NOT NULL, 
	description TEXT NOT NULL, 
	trashed_at DOUBLE, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT applications_key PRIMARY KEY (seq), 
	CONSTRAINT applications_unique_id UNIQUE (id), 
	CONSTRAINT applications_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id)
);
CREATE TABLE backends (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	revision BIGINT NOT NULL, 
	graph TEXT NOT NULL, 
	vertex_count BIGINT NOT NULL, 
	team_id TEXT NOT NULL, 
	description TEXT NOT NULL, 
	trashed_at DOUBLE, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT backends_key PRIMARY KEY (seq), 
	CONSTRAINT backends_unique_id UNIQUE (id), 
	CONSTRAINT backends_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id)
);
CREATE TABLE components (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	version_count BIGINT NOT NULL, 
	release_count BIGINT NOT NULL, 
	version_id TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	team_id TEXT NOT NULL, 
	description TEXT NOT NULL, 
	trashed_at DOUBLE, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT components_key PRIMARY KEY (seq), 
	CONSTRAINT components_unique_id UNIQUE (id), 
	CONSTRAINT components_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id)
);
CREATE TABLE files (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	filename TEXT NOT NULL, 
	type TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	bytes BIGINT NOT NULL, 
	is_folder BOOLEAN NOT NULL, 
	team_id TEXT NOT NULL, 
	description TEXT NOT NULL, 
	trashed_at DOUBLE, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT files_key PRIMARY KEY (seq), 
	CONSTRAINT files_unique_id UNIQUE (id), 
	CONSTRAINT files_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id)
);
CREATE TABLE memberships (
	user_id TEXT NOT NULL, 
	team_id TEXT NOT NULL, 
	role TEXT NOT NULL, 
	CONSTRAINT memberships_key PRIMARY KEY (user_id, team_id), 
	CONSTRAINT memberships_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id) ON DELETE CASCADE, 
	CONSTRAINT memberships_refers_user_id FOREIGN KEY(user_id) REFERENCES users (id)
);
CREATE TABLE proposals (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	name TEXT NOT NULL, 
	status TEXT NOT NULL, 
	team_id TEXT NOT NULL, 
	user_id TEXT NOT NULL, 
	user_name TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	actions TEXT NOT NULL, 
	steps TEXT NOT NULL, 
	locks TEXT NOT NULL, 
	preview TEXT NOT NULL, 
	decided_by TEXT, 
	decided_at DOUBLE, 
	outcome TEXT NOT NULL, 
	CONSTRAINT proposals_key PRIMARY KEY (seq), 
	CONSTRAINT proposals_unique_id UNIQUE (id), 
	CONSTRAINT proposals_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id) ON DELETE CASCADE
);
CREATE INDEX proposals_by_status ON proposals (status);
CREATE TABLE secrets (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	encrypted TEXT NOT NULL, 
	agents BOOLEAN NOT NULL, 
	rotated_at DOUBLE NOT NULL, 
	team_id TEXT NOT NULL, 
	description TEXT NOT NULL, 
	trashed_at DOUBLE, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT secrets_key PRIMARY KEY (seq), 
	CONSTRAINT secrets_unique_id UNIQUE (id), 
	CONSTRAINT secrets_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id)
);
CREATE TABLE tokens (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	digest TEXT NOT NULL, 
	user_id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	fixed_profile BOOLEAN NOT NULL, 
	commit_until DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	revoked BOOLEAN NOT NULL, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT tokens_key PRIMARY KEY (seq), 
	CONSTRAINT tokens_unique_id UNIQUE (id), 
	CONSTRAINT tokens_refers_user_id FOREIGN KEY(user_id) REFERENCES users (id), 
	CONSTRAINT tokens_unique_digest UNIQUE (digest)
);
CREATE INDEX tokens_by_user_id ON tokens (user_id);
CREATE TABLE trash (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	team_id TEXT NOT NULL, 
	deleted_by TEXT NOT NULL, 
	name TEXT NOT NULL, 
	display_name TEXT NOT NULL, 
	CONSTRAINT trash_key PRIMARY KEY (seq), 
	CONSTRAINT trash_unique_id UNIQUE (id), 
	CONSTRAINT trash_refers_team_id FOREIGN KEY(team_id) REFERENCES teams (id)
);
CREATE TABLE application_releases (
	application_id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	digest TEXT NOT NULL, 
	roles TEXT NOT NULL, 
	rolled_back_from BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT application_releases_key PRIMARY KEY (application_id, number), 
	CONSTRAINT application_releases_refers_application_id FOREIGN KEY(application_id) REFERENCES applications (id) ON DELETE CASCADE
);
CREATE TABLE contents (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	component_id TEXT NOT NULL, 
	version_id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	manifest TEXT NOT NULL, 
	stateful BOOLEAN NOT NULL, 
	lock TEXT NOT NULL, 
	read_me TEXT NOT NULL, 
	tests TEXT NOT NULL, 
	created_by TEXT NOT NULL, 
	CONSTRAINT contents_key PRIMARY KEY (seq), 
	CONSTRAINT contents_unique_id UNIQUE (id), 
	CONSTRAINT contents_refers_component_id FOREIGN KEY(component_id) REFERENCES components (id) ON DELETE CASCADE
);
CREATE INDEX contents_by_component_id ON contents (component_id);
CREATE INDEX contents_by_version_id ON contents (version_id);
CREATE TABLE endpoints (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	backend_id TEXT NOT NULL, 
	runtime_id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	old_keys TEXT NOT NULL, 
	CONSTRAINT endpoints_key PRIMARY KEY (seq), 
	CONSTRAINT endpoints_unique_id UNIQUE (id), 
	CONSTRAINT endpoints_refers_backend_id FOREIGN KEY(backend_id) REFERENCES backends (id) ON DELETE CASCADE, 
	CONSTRAINT endpoints_refers_runtime_id FOREIGN KEY(runtime_id) REFERENCES runtimes (id) ON DELETE CASCADE, 
	CONSTRAINT endpoints_unique_backend_id_runtime_id UNIQUE (backend_id, runtime_id)
);
CREATE TABLE log_entries (
	backend_id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	edit TEXT NOT NULL, 
	operation TEXT NOT NULL, 
	summary TEXT NOT NULL, 
	user_name TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT log_entries_key PRIMARY KEY (backend_id, number), 
	CONSTRAINT log_entries_refers_backend_id FOREIGN KEY(backend_id) REFERENCES backends (id) ON DELETE CASCADE
);
CREATE TABLE ports (
	is_input BOOLEAN NOT NULL, 
	type_hash TEXT NOT NULL, 
	component_id TEXT NOT NULL, 
	type TEXT NOT NULL, 
	CONSTRAINT ports_key PRIMARY KEY (is_input, type_hash, component_id), 
	CONSTRAINT ports_refers_component_id FOREIGN KEY(component_id) REFERENCES components (id) ON DELETE CASCADE
);
CREATE INDEX ports_by_component_id ON ports (component_id);
CREATE TABLE deployments (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	endpoint_id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	graph TEXT NOT NULL, 
	pins TEXT NOT NULL, 
	encrypted_plan TEXT, 
	caches TEXT NOT NULL, 
	workers BIGINT NOT NULL, 
	setup_timeout DOUBLE NOT NULL, 
	has_run BOOLEAN NOT NULL, 
	is_rollback BOOLEAN NOT NULL, 
	rolled_back_from BOOLEAN NOT NULL, 
	failure TEXT, 
	proposal_id TEXT, 
	created_by TEXT NOT NULL, 
	CONSTRAINT deployments_key PRIMARY KEY (seq), 
	CONSTRAINT deployments_unique_id UNIQUE (id), 
	CONSTRAINT deployments_refers_endpoint_id FOREIGN KEY(endpoint_id) REFERENCES endpoints (id) ON DELETE CASCADE
);
CREATE INDEX deployments_by_endpoint_id ON deployments (endpoint_id);
CREATE INDEX deployments_by_status ON deployments (status);
CREATE TABLE versions (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	component_id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	status TEXT NOT NULL, 
	tags TEXT NOT NULL, 
	content_id TEXT NOT NULL, 
	created_by TEXT NOT NULL, 
	CONSTRAINT versions_key PRIMARY KEY (seq), 
	CONSTRAINT versions_unique_id UNIQUE (id), 
	CONSTRAINT versions_refers_component_id FOREIGN KEY(component_id) REFERENCES components (id) ON DELETE CASCADE, 
	CONSTRAINT versions_refers_content_id FOREIGN KEY(content_id) REFERENCES contents (id), 
	CONSTRAINT versions_unique_component_id_number UNIQUE (component_id, number)
);
CREATE INDEX versions_by_content_id ON versions (content_id);
CREATE INDEX trash_by_name ON trash (name);
CREATE UNIQUE INDEX applications_unique_name ON applications (name, team_id) WHERE trashed_at IS NULL;
CREATE INDEX applications_listed ON applications (seq, team_id, trashed_at) WHERE trashed_at IS NULL;
CREATE INDEX applications_by_display_name ON applications (display_name);
CREATE UNIQUE INDEX backends_unique_name ON backends (name, team_id) WHERE trashed_at IS NULL;
CREATE INDEX backends_listed ON backends (seq, team_id, trashed_at) WHERE trashed_at IS NULL;
CREATE INDEX backends_by_display_name ON backends (display_name);
CREATE UNIQUE INDEX files_unique_name ON files (name, team_id) WHERE trashed_at IS NULL;
CREATE INDEX files_listed ON files (seq, team_id, trashed_at) WHERE trashed_at IS NULL;
CREATE INDEX files_by_display_name ON files (display_name);
CREATE UNIQUE INDEX secrets_unique_name ON secrets (name, team_id) WHERE trashed_at IS NULL;
CREATE INDEX secrets_listed ON secrets (seq, team_id, trashed_at) WHERE trashed_at IS NULL;
CREATE INDEX secrets_by_display_name ON secrets (display_name);
CREATE UNIQUE INDEX components_unique_name ON components (name, team_id) WHERE trashed_at IS NULL;
CREATE INDEX components_listed ON components (seq, team_id, release_count, trashed_at) WHERE trashed_at IS NULL;
CREATE INDEX components_by_display_name ON components (display_name);
CREATE TABLE search_grams (
            kind TEXT, gram TEXT, block INTEGER, bits BLOB, PRIMARY KEY (kind, gram, block)
        ) WITHOUT ROWID;
CREATE VIRTUAL TABLE search_substrings USING fts5(
            text, content='search_terms', content_rowid='id', tokenize='trigram case_sensitive 1'
        );
CREATE TRIGGER search_term_added AFTER INSERT ON search_terms BEGIN
            INSERT INTO search_substrings (rowid, text) VALUES (new.id, new.text);
        END;
CREATE TRIGGER search_term_removed AFTER DELETE ON search_terms BEGIN
            INSERT INTO search_substrings (search_substrings, rowid, text)
            VALUES ('delete', old.id, old.text);
        END;
INSERT INTO "alembic_version" VALUES('0001');
INSERT INTO "application_releases" VALUES('app_4jeemk4qjw',1,'64453aa6615788ff41af8525a73da3ab3a29e370d344678f69dfbc6f36614301','{}',0,1.79820451261061501507e+09);
INSERT INTO "applications" VALUES(1,'app_4jeemk4qjw',1.79820451255861353872e+09,'8935f00665f498f6dc5f7e1432bc392e',1,'tem_pbbm61zmt5','',NULL,'site','site');
INSERT INTO "audit_entries" VALUES(1,'aud_xptew4fa4r',1.7982044989031496048e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','login','',NULL,'ok','""','94acc1f639703ee5',NULL);
INSERT INTO "audit_entries" VALUES(2,'aud_spsa38g5xz',1.79820450049556565278e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','secret create','key (sec_th26yx3ezb)','tem_pbbm61zmt5','ok','"create the secret key"','c0d7365479ea98ed',NULL);
INSERT INTO "audit_entries" VALUES(3,'aud_ef4drv4jh4',1.79820450166825175283e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','file upload','notes.txt (fil_0veznj5a29)','tem_pbbm61zmt5','ok','""','4a997d52e79ddcce',NULL);
INSERT INTO "audit_entries" VALUES(4,'aud_es1ag0nctf',1.79820450199330091481e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','token create','general-vr85 (tok_09zak3vr85)',NULL,'ok','"issue a general token that acts for admin for 8h"','70d3e9536824b574',NULL);
INSERT INTO "audit_entries" VALUES(5,'aud_59bd9v667p',1.79820450426508378978e+09,'usr_4k53n53rvn','admin','tok_09zak3vr85','general','component publish','größe_prüfen (cmp_72fzkdq2w3)','tem_pbbm61zmt5','ok','""','a62e45d8f957675d',NULL);
INSERT INTO "audit_entries" VALUES(6,'aud_j1a2nah0dy',1.79820450479517841336e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','component promote','größe_prüfen (cmp_72fzkdq2w3)','tem_pbbm61zmt5','ok','"release größe_prüfen v1 to every team"','a46db9c957067be4',NULL);
INSERT INTO "audit_entries" VALUES(7,'aud_y1nggpzjjq',1.79820450723078250881e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','backend deploy','demo@local (bkd_047nrbaz2a)','tem_pbbm61zmt5','ok','""','4b67ddd85d4a8613',NULL);
INSERT INTO "audit_entries" VALUES(8,'aud_g39kfry063',1.79820450723095297818e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','backend apply','demo (bkd_047nrbaz2a)','tem_pbbm61zmt5','ok','""','4b67ddd85d4a8613',NULL);
INSERT INTO "audit_entries" VALUES(9,'aud_ttnqd7z8yg',1.79820451275118350985e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','application deploy','site (app_4jeemk4qjw)','tem_pbbm61zmt5','ok','""','f12754254956b08c',NULL);
INSERT INTO "audit_entries" VALUES(10,'aud_3rqxxvs6jb',1.7982045143945512771e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','runtime create','production (run_anpp216vjk)',NULL,'ok','"create the runtime production"','ae306fbda4d0a743',NULL);
INSERT INTO "audit_entries" VALUES(11,'aud_w30twj7c9h',1.79820451617068624494e+09,'usr_4k53n53rvn','admin','tok_09zak3vr85','general','proposal create','backend deploy demo@production (prp_hnh6wa2fhk)','tem_pbbm61zmt5','ok','""','6683bf63697dff13',NULL);
INSERT INTO "audit_entries" VALUES(12,'aud_e5s5bh3qb0',1.79820451729052090648e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','server backup','',NULL,'ok','"copy the whole workspace, secrets included"','c866ff3e95022814',NULL);
INSERT INTO "audit_entries" VALUES(13,'aud_fshz8b6rwj',1.79820451736745333675e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','server backup','',NULL,'ok','"copy the whole workspace, secrets included"','7dc95ee118415d05',NULL);
INSERT INTO "audit_entries" VALUES(14,'aud_m23dv5hqb1',1.79820452083851075176e+09,'usr_4k53n53rvn','admin','tok_g4w2w4bs7e','human','server stop','',NULL,'ok','""','ee096f1be5f2b196',NULL);
INSERT INTO "backends" VALUES(1,'bkd_047nrbaz2a',1.79820450645423698422e+09,1,'{"vertices":{"step":{"version_id":"ver_nn8a1vmh9h","component_id":"cmp_72fzkdq2w3","builtin":"","parameters":{"api_key":"sec_th26yx3ezb"},"files":{"notes":"fil_0veznj5a29"},"replicas":1,"overrides":{}}},"edges":[{"source":"input","target":"step.0"},{"source":"step.0","target":"output"}]}',1,'tem_pbbm61zmt5','',NULL,'demo','demo');
INSERT INTO "components" VALUES(1,'cmp_72fzkdq2w3',1.79820450382358884818e+09,1,1,'ver_nn8a1vmh9h','String -> String','tem_pbbm61zmt5','',NULL,'größe_prüfen','größe_prüfen');
INSERT INTO "contents" VALUES(1,'cnt_59fv60gt5x',1.79820450412942218782e+09,'cmp_72fzkdq2w3','ver_nn8a1vmh9h','4b17b50288c6f1bd83818e7d463ed30346b5fb27521fcb5166253b43d40b2453','{"name":"größe_prüfen","display_name":"größe_prüfen","description":"","language":"py","tags":[],"input_types":["String"],"output_types":["String"],"parameters":{"api_key":{"type":"String","required":true,"default":null,"description":"","secret":true}},"files":{"notes":{"file_types":["text"],"config_key":"notes","is_optional":false,"description":""}},"streaming":false,"resources":{"cpu":0.0,"gpu":0.0,"memory":0},"concurrency":1,"timeout":300,"queue":1024,"kept":{},"warnings":[]}',0,'','""','[]','admin');
INSERT INTO "deployments" VALUES(1,'dep_w4zegekrhx',1.79820450713887524602e+09,'end_te795syv4q','running',1,'{"vertices":{"step":{"version_id":"ver_nn8a1vmh9h","component_id":"cmp_72fzkdq2w3","builtin":"","parameters":{"api_key":"sec_th26yx3ezb"},"files":{"notes":"fil_0veznj5a29"},"replicas":1,"overrides":{}}},"edges":[{"source":"input","target":"step.0"},{"source":"step.0","target":"output"}]}','{"ver_nn8a1vmh9h":"cnt_59fv60gt5x"}','gAAAAABrLmxbxAnd6AiMGqzU7e6vlk97EpFEpf-u_SwHC9PwoTHR9EiVU5Qnv-SIc1JK_WOFyhVf24mPto97RWFk_PmHAk-9xffx5jc68WN74cyz_yL0D79ktYA8om1NLKXwVL3BKGz-8N0GDvS9-aCEIe55DWCpplvb3ME2FUCHNm2xWQt3-UielfEK2RNSAbchILZyMHqcOBc-kWbOWiTl9WDdWbFmBfzuhyigzrnOWxclY0KVkFJV1Akiwdy49OEnamPzQtNVYW8aOfzboYhJulh-gl6xXa_21mYfwR8ub2e8E0DfOkWIoYr0LgmqR8dZN06RrKGmzuyRqN3uBHsIC1Sn2oZHHqF9yOgTL2aXkhAlXywALjuZ1zxwc1P0EHheei0yKOIbYadgdmmkBEghVj8_Ki9YINLiRfh6PuPxoEtjWzf3TWnXiDVARcrfWpEiZky21GS1HniBom5895qVxuc-utgRecYirxqy78CwGAbi0k3KMkznFRsva_XbYDrOD5vHM4aQsAQE0eGPH3AZS116qZyxRnJM39JmecpDhklSYMJvjymLn-m8jAzAcoY0wjW1EcnQzYnlm5DwpMkaYAVVg_Ajb8hqqR1XYP_0ycXSMWHaViDBpM4coavuQmFzGUkPALvazpiUn-BqS6_7qICOGqKJIX7zdHdpRFYeeBu1K-FMXT7YcyT4jIT8jdIeQk8mtlEVQE0ArM5Lfx54kBepE0QiUz-NG5LlZZ3C-p5FSibCJ8uOq4zqu4YV1MBUhY7vEvIvD2xOOt1OK6Ogq2jTwZ_QdW23T45ggGjZdGGnNxj2ll0vzVxzZqa8CAzqiNh-NvYmyTAQSST9G7C5DmoduP89uSMIlgQOEAgzD8K8hbUG9aRQDbDp6PWX60Ljcpo5ownvODzkNVs0uj9nS8-4fWOCsEqDELozLQ8JmIWpHDGY6tbuR3uAqWVrHaI8SaXWDxPsx_Gf1KdUXFL1-nuJt5UiPCSONvJAdBkJ5FC1WseGY68-9OcDhliEICcehBB3fe5ogkCEvOor0Ha21UEhHcfsBB-tHrwEXXeer_ZKyTCntEw=','["release-run_vnj4be4951-tem_pbbm61zmt5-cmp_72fzkdq2w3"]',1,300.0,1,0,0,NULL,NULL,'admin');
INSERT INTO "endpoints" VALUES(1,'end_te795syv4q',1.79820450711440849305e+09,'bkd_047nrbaz2a','run_vnj4be4951','fd184789ed2ffab253557e2d131e6783','{}');
INSERT INTO "files" VALUES(1,'fil_0veznj5a29',1.79820450162025189397e+09,'notes.txt','text','7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed',3,0,'tem_pbbm61zmt5','Notes',NULL,'notes.txt','notes.txt');
INSERT INTO "log_entries" VALUES('bkd_047nrbaz2a',1,'{"kind":"replace","graph":{"vertices":{"step":{"version_id":"ver_nn8a1vmh9h","component_id":"cmp_72fzkdq2w3","builtin":"","parameters":{"api_key":"sec_th26yx3ezb"},"files":{"notes":"fil_0veznj5a29"},"replicas":1,"overrides":{}}},"edges":[{"source":"input","target":"step.0"},{"source":"step.0","target":"output"}]}}','apply','apply a file (5 changes)','admin','human',1.79820450674304699897e+09);
INSERT INTO "memberships" VALUES('usr_4k53n53rvn','tem_pbbm61zmt5','admin');
INSERT INTO "ports" VALUES(1,'b2ef230e7f4f315a28cdcc863028da31','cmp_72fzkdq2w3','String');
INSERT INTO "ports" VALUES(0,'b2ef230e7f4f315a28cdcc863028da31','cmp_72fzkdq2w3','String');
INSERT INTO "proposals" VALUES(1,'prp_hnh6wa2fhk',1.79820451612027740477e+09,'backend deploy demo@production','pending','tem_pbbm61zmt5','usr_4k53n53rvn','admin','general','Ready','["deploy revision 1 of demo on the protected runtime production"]','[{"operation":"backend deploy","request":{"backend":"bkd_047nrbaz2a","runtime":"run_anpp216vjk","revision":1}}]','{}','{"changes":[{"title":"Graph of demo@production, revision 1 (nothing runs there now)","kind":"diff","lines":["+add vertex step: größe_prüfen v1","+add parameter step.api_key: \"secret key\"","+add file step.notes: file notes.txt","+add edge input -> step","+add edge step -> output"]},{"title":"größe_prüfen v1 (new there)","kind":"text","lines":["Built for admin; digest 4b17b50288c6.","It has no tests."]},{"title":"größe_prüfen v1: types","kind":"diff","lines":["@@ -0,0 +1,3 @@","+String -> String","+secret api_key: String","+file notes: text"]},{"title":"größe_prüfen v1: component.yml (new)","kind":"diff","lines":["@@ -0,0 +1,19 @@","+{","+  \"name\": \"größe_prüfen\",","+  \"worker\": {","+    \"input_type\": \"String\",","+    \"output_type\": \"String\",","+    \"config_schema\": {","+      \"api_key\": {","+        \"type\": \"String\",","+        \"secret\": true","+      }","+    },","+    \"file_schema\": {","+      \"notes\": {","+        \"file_type\": \"text\",","+        \"config_key\": \"notes\"","+      }","+    }","+  }","+}"]},{"title":"größe_prüfen v1: src/main.py (new)","kind":"diff","lines":["@@ -0,0 +1,5 @@","+from ppl.worker import config, run","+def process(value):","+    return value + config.api_key[::-1] + open(config.notes).read()","+","+run(process)"]}],"affected_backends":["demo"],"graph":{"vertices":[{"name":"step","component":"größe_prüfen","version_id":"ver_nn8a1vmh9h","version":1,"input_types":["String"],"output_types":["String"],"parameters":{"api_key":"sec_th26yx3ezb"},"files":{"notes":"fil_0veznj5a29"},"replicas":1,"runtimes":{}}],"edges":[{"source":"input","target":"step","type":"String"},{"source":"step","target":"output","type":"String"}]}}',NULL,NULL,'""');
INSERT INTO "runtimes" VALUES(1,'run_vnj4be4951',1.79820449704495239264e+09,0,0,NULL,NULL,'local','local');
INSERT INTO "runtimes" VALUES(2,'run_anpp216vjk',1.79820451433910775181e+09,1,0,NULL,NULL,'production','production');
INSERT INTO "search_grams" VALUES('app','  s',0,X'0002');
INSERT INTO "search_grams" VALUES('app',' si',0,X'0002');
INSERT INTO "search_grams" VALUES('app','#5',0,X'0002');
INSERT INTO "search_grams" VALUES('app','ite',0,X'0002');
INSERT INTO "search_grams" VALUES('app','sit',0,X'0002');
INSERT INTO "search_grams" VALUES('app','te ',0,X'0002');
INSERT INTO "search_grams" VALUES('bkd','  d',0,X'0001');
INSERT INTO "search_grams" VALUES('bkd',' de',0,X'0001');
INSERT INTO "search_grams" VALUES('bkd','#5',0,X'0001');
INSERT INTO "search_grams" VALUES('bkd','dem',0,X'0001');
INSERT INTO "search_grams" VALUES('bkd','emo',0,X'0001');
INSERT INTO "search_grams" VALUES('bkd','mo ',0,X'0001');
INSERT INTO "search_grams" VALUES('cmp','  g',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','  p',0,X'80');
INSERT INTO "search_grams" VALUES('cmp',' gr',0,X'80');
INSERT INTO "search_grams" VALUES('cmp',' pr',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','#14',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','en ',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','fen',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','grö',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','prü',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','rös',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','rüf',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','se ',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','sse',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','öss',0,X'80');
INSERT INTO "search_grams" VALUES('cmp','üfe',0,X'80');
INSERT INTO "search_grams" VALUES('fil','  n',0,X'40');
INSERT INTO "search_grams" VALUES('fil','  t',0,X'40');
INSERT INTO "search_grams" VALUES('fil',' no',0,X'40');
INSERT INTO "search_grams" VALUES('fil',' tx',0,X'40');
INSERT INTO "search_grams" VALUES('fil','#10',0,X'40');
INSERT INTO "search_grams" VALUES('fil','es ',0,X'40');
INSERT INTO "search_grams" VALUES('fil','not',0,X'40');
INSERT INTO "search_grams" VALUES('fil','ote',0,X'40');
INSERT INTO "search_grams" VALUES('fil','tes',0,X'40');
INSERT INTO "search_grams" VALUES('fil','txt',0,X'40');
INSERT INTO "search_grams" VALUES('fil','xt ',0,X'40');
INSERT INTO "search_grams" VALUES('run','  l',0,X'04');
INSERT INTO "search_grams" VALUES('run','  p',0,X'0004');
INSERT INTO "search_grams" VALUES('run',' lo',0,X'04');
INSERT INTO "search_grams" VALUES('run',' pr',0,X'0004');
INSERT INTO "search_grams" VALUES('run','#11',0,X'0004');
INSERT INTO "search_grams" VALUES('run','#6',0,X'04');
INSERT INTO "search_grams" VALUES('run','al ',0,X'04');
INSERT INTO "search_grams" VALUES('run','cal',0,X'04');
INSERT INTO "search_grams" VALUES('run','cti',0,X'0004');
INSERT INTO "search_grams" VALUES('run','duc',0,X'0004');
INSERT INTO "search_grams" VALUES('run','ion',0,X'0004');
INSERT INTO "search_grams" VALUES('run','loc',0,X'04');
INSERT INTO "search_grams" VALUES('run','oca',0,X'04');
INSERT INTO "search_grams" VALUES('run','odu',0,X'0004');
INSERT INTO "search_grams" VALUES('run','on ',0,X'0004');
INSERT INTO "search_grams" VALUES('run','pro',0,X'0004');
INSERT INTO "search_grams" VALUES('run','rod',0,X'0004');
INSERT INTO "search_grams" VALUES('run','tio',0,X'0004');
INSERT INTO "search_grams" VALUES('run','uct',0,X'0004');
INSERT INTO "search_grams" VALUES('sec','  k',0,X'10');
INSERT INTO "search_grams" VALUES('sec',' ke',0,X'10');
INSERT INTO "search_grams" VALUES('sec','#4',0,X'10');
INSERT INTO "search_grams" VALUES('sec','ey ',0,X'10');
INSERT INTO "search_grams" VALUES('sec','key',0,X'10');
INSERT INTO "search_grams" VALUES('tem','  d',0,X'02');
INSERT INTO "search_grams" VALUES('tem',' de',0,X'02');
INSERT INTO "search_grams" VALUES('tem','#8',0,X'02');
INSERT INTO "search_grams" VALUES('tem','aul',0,X'02');
INSERT INTO "search_grams" VALUES('tem','def',0,X'02');
INSERT INTO "search_grams" VALUES('tem','efa',0,X'02');
INSERT INTO "search_grams" VALUES('tem','fau',0,X'02');
INSERT INTO "search_grams" VALUES('tem','lt ',0,X'02');
INSERT INTO "search_grams" VALUES('tem','ult',0,X'02');
INSERT INTO "search_grams" VALUES('usr','  a',0,X'08');
INSERT INTO "search_grams" VALUES('usr',' ad',0,X'08');
INSERT INTO "search_grams" VALUES('usr','#6',0,X'08');
INSERT INTO "search_grams" VALUES('usr','adm',0,X'08');
INSERT INTO "search_grams" VALUES('usr','dmi',0,X'08');
INSERT INTO "search_grams" VALUES('usr','in ',0,X'08');
INSERT INTO "search_grams" VALUES('usr','min',0,X'08');
INSERT INTO "search_terms" VALUES(1,'tem',1,'default','default');
INSERT INTO "search_terms" VALUES(2,'run',1,'local','local');
INSERT INTO "search_terms" VALUES(3,'usr',1,'admin','admin');
INSERT INTO "search_terms" VALUES(4,'sec',1,'key','key');
INSERT INTO "search_terms" VALUES(5,'fil',1,'notes',NULL);
INSERT INTO "search_terms" VALUES(6,'fil',1,'notes.txt','notes txt');
INSERT INTO "search_terms" VALUES(7,'cmp',1,'grösse prüfen','grösse prüfen');
INSERT INTO "search_terms" VALUES(8,'bkd',1,'demo','demo');
INSERT INTO "search_terms" VALUES(9,'app',1,'site','site');
INSERT INTO "search_terms" VALUES(10,'run',2,'production','production');
INSERT INTO "secrets" VALUES(1,'sec_th26yx3ezb',1.7982045004438993931e+09,'gAAAAABrLmxUGGVDSauYnBh76SWeB0MA-W_cxZ-QGDSBFEzuABR09PK33_s-zRhqkhMkpjC1RJGmIuAB61C5gpQYN1eFG4Q5lg==',1,1.7982045004438993931e+09,'tem_pbbm61zmt5','',NULL,'key','key');
INSERT INTO "teams" VALUES(1,'tem_pbbm61zmt5',1.79820449698581027986e+09,1,'default','default');
INSERT INTO "tokens" VALUES(1,'tok_g4w2w4bs7e',1.7982044989028482437e+09,'361c29a417922620b6c434b3a8b738a38826181b97e04105786086141617bf9c','usr_4k53n53rvn','human',0,1.79820539890271544457e+09,NULL,0,'login-bs7e','login-bs7e');
INSERT INTO "tokens" VALUES(2,'tok_09zak3vr85',1.79820450199296021456e+09,'53a836748b7b031ba6d00cb5707466786d8c582421fe33ddce8841588edb4ff1','usr_4k53n53rvn','general',1,0.0,1.79823330199279713629e+09,0,'general-vr85','general-vr85');
INSERT INTO "users" VALUES(1,'usr_4k53n53rvn',1.79820449886245870593e+09,'$argon2id$v=19$m=65536,t=3,p=4$miPLnSqy3Ge4rV6P9JbQ0A$O92PKUnV1Hl8jutxPAKVDxYIiW4zkMbzbBrN0maMHoE','fa08b5bbe9117e79bed79c0461f231c859201a8e7af926902fc3f2ef188b096c',0,'admin','admin');
INSERT INTO "uses" VALUES('bkd_047nrbaz2a','fil_0veznj5a29');
INSERT INTO "uses" VALUES('bkd_047nrbaz2a','sec_th26yx3ezb');
INSERT INTO "uses" VALUES('bkd_047nrbaz2a','cmp_72fzkdq2w3');
INSERT INTO "uses" VALUES('dep_w4zegekrhx','run_vnj4be4951');
INSERT INTO "uses" VALUES('dep_w4zegekrhx','bkd_047nrbaz2a');
INSERT INTO "uses" VALUES('dep_w4zegekrhx','fil_0veznj5a29');
INSERT INTO "uses" VALUES('dep_w4zegekrhx','cmp_72fzkdq2w3');
INSERT INTO "uses" VALUES('dep_w4zegekrhx','sec_th26yx3ezb');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','bkd_047nrbaz2a');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','fil_0veznj5a29');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','bkd_047nrbaz2a@run_anpp216vjk');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','cmp_72fzkdq2w3');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','sec_th26yx3ezb');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','run_anpp216vjk');
INSERT INTO "uses" VALUES('prp_hnh6wa2fhk','ver_nn8a1vmh9h');
INSERT INTO "versions" VALUES(1,'ver_nn8a1vmh9h',1.79820450412955021857e+09,'cmp_72fzkdq2w3',1,'released','[]','cnt_59fv60gt5x','admin');
INSERT INTO "workspace" VALUES('wks_cvjv9zyhw1');
