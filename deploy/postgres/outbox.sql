-- Each published row leaves a dead entry in the index, so vacuum by their number and not by the table's size.
CREATE TABLE "outbox_events" (
    "id" uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    "aggregate_id" text NOT NULL,
    "event_type" text NOT NULL,
    "payload" jsonb NOT NULL,
    "created_at" timestamptz NOT NULL DEFAULT clock_timestamp(),
    "status" text NOT NULL DEFAULT 'PENDING',
    "failure_reason" text,
    "seq" bigint GENERATED ALWAYS AS IDENTITY
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000, vacuum_index_cleanup = on);

-- Lets the relay find its rows however many have been published.
CREATE INDEX "outbox_events_unpublished" ON "outbox_events" ("seq") WHERE "status" <> 'PUBLISHED';

-- Wakes the relay at each commit. Without it the relay polls.
CREATE FUNCTION "outbox_events_notify"() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN NOTIFY "outbox_events"; RETURN NULL; END';
CREATE TRIGGER "outbox_events_notify" AFTER INSERT ON "outbox_events"
    FOR EACH STATEMENT EXECUTE FUNCTION "outbox_events_notify"();
