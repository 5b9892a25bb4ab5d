-- A JSON array. The triggers keep `run_tags` in step with it.
ALTER TABLE runs ADD COLUMN tags TEXT NOT NULL DEFAULT '[]';
ALTER TABLE runs ADD COLUMN audit TEXT;

CREATE TABLE run_tags (
    tenant TEXT NOT NULL,
    tag TEXT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (tenant, tag, run_id)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER tag AFTER INSERT ON runs BEGIN
    INSERT INTO run_tags SELECT DISTINCT new.tenant, value, new.run_id FROM json_each(new.tags);
END;

CREATE TRIGGER retag AFTER UPDATE OF tags ON runs WHEN new.tags != old.tags BEGIN
    DELETE FROM run_tags WHERE tenant = old.tenant AND run_id = old.run_id
        AND tag IN (SELECT value FROM json_each(old.tags));
    INSERT INTO run_tags SELECT DISTINCT new.tenant, value, new.run_id FROM json_each(new.tags);
END;

CREATE TRIGGER untag AFTER DELETE ON runs BEGIN
    DELETE FROM run_tags WHERE tenant = old.tenant AND run_id = old.run_id
        AND tag IN (SELECT value FROM json_each(old.tags));
END;

CREATE TABLE records (
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    due INTEGER,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, kind, name)
) STRICT;

CREATE INDEX by_due ON records (kind, due) WHERE due IS NOT NULL;
