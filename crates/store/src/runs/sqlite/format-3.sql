ALTER TABLE runs ADD COLUMN key_seat TEXT;
ALTER TABLE runs ADD COLUMN running_seat INTEGER;
ALTER TABLE runs ADD COLUMN queued_seat INTEGER;
ALTER TABLE runs ADD COLUMN line TEXT;
ALTER TABLE runs ADD COLUMN line_queue TEXT;

CREATE UNIQUE INDEX key_seat ON runs (tenant, key_seat) WHERE key_seat IS NOT NULL;
CREATE UNIQUE INDEX running_seat ON runs (tenant, running_seat) WHERE running_seat IS NOT NULL;
CREATE UNIQUE INDEX queued_seat ON runs (tenant, queued_seat) WHERE queued_seat IS NOT NULL;
CREATE INDEX line ON runs (line, line_queue) WHERE line IS NOT NULL;
