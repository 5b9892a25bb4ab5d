-- `doubtful` or `marked`. Null for a blob that is stored.
ALTER TABLE blobs ADD COLUMN state TEXT;
