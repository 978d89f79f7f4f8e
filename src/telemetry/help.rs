//! What each metric means.

use metrics::{counter, describe_counter, describe_gauge, describe_histogram};

const COUNTERS: [(&str, &str); 20] = [
    ("umavez_records_total", "Committed passes of records, by outcome."),
    ("umavez_redrives_total", "Committed passes that came from dead letters."),
    ("umavez_republished_total", "Dead letters that were written to the input again."),
    ("umavez_cache_hits_total", "Calls that a stored answer or another record's call saved."),
    ("umavez_fallbacks_total", "Written records that used a fallback."),
    ("umavez_late_records_total", "Records that came after a window of theirs had closed."),
    ("umavez_future_records_total", "Records whose time was too far ahead to move the stream time."),
    ("umavez_routed_records_total", "Records that were sent to the partition of their id."),
    ("umavez_timers_total", "Timers that have fired, those of windows included."),
    ("umavez_calls_total", "Attempts that ended, by result. Each item of a batch counts."),
    ("umavez_call_retries_total", "Attempts after a record's first."),
    ("umavez_look_ups_total", "Requests for the answer to a call in doubt."),
    ("umavez_calls_abandoned_total", "Calls that a stop or a handover gave up."),
    ("umavez_calls_repeated_total", "Calls for an id that may have been billed before."),
    ("umavez_calls_in_doubt_total", "Calls that were sent and gave no answer."),
    ("umavez_transactions_total", "Transactions, by result. A refused one is sent again."),
    ("umavez_recoveries_total", "Times that uncommitted work was dropped, as after an abort or a fence."),
    ("umavez_rebalances_total", "Assignments, revocations and losses of partitions."),
    ("umavez_restored_records_total", "Records that restores have read."),
    ("umavez_journal_records_total", "Records sent to the journal."),
];

const HISTOGRAMS: [(&str, &str); 4] = [
    ("umavez_end_to_end_latency_seconds", "From an input record's timestamp to the commit of its output."),
    ("umavez_call_duration_seconds", "Of attempts, whatever their result."),
    ("umavez_transaction_duration_seconds", "From the sealing of a batch to its commit."),
    ("umavez_restore_duration_seconds", "Of restores."),
];

const GAUGES: [(&str, &str); 25] = [
    ("umavez_diagnosis", "1 for the present diagnosis, and 0 for the others."),
    ("umavez_ready", "1 if it is in the group and has restored its partitions."),
    ("umavez_paused", "1 if an operator has paused the calls."),
    ("umavez_partitions", "Partitions that it owns."),
    ("umavez_restoring_partitions", "Of those, the ones that are being restored."),
    ("umavez_restore_remaining_offsets", "Offsets that the restore under way has yet to read."),
    ("umavez_lag_records", "Input records that are unread or unfinished."),
    ("umavez_partition_lag_records", "Input records of a partition that are unread or unfinished."),
    ("umavez_unfinished_records", "Records in memory that wait for an answer, their turn or their redrive."),
    ("umavez_oldest_undecided_age_seconds", "Of the oldest input record with no committed outcome, or 0."),
    ("umavez_dead_letters", "Dead letters that wait for a redrive, or are parked."),
    ("umavez_dead_letter_oldest_age_seconds", "Since the oldest of them was written, or 0."),
    ("umavez_breaker_open", "1 unless the breaker is closed."),
    ("umavez_calls_in_flight", "Attempts that have begun and not ended."),
    ("umavez_call_slots", "How many attempts may be in flight now."),
    ("umavez_bill_paid_calls", "Answered calls of its partitions, since the application began."),
    ("umavez_bill_repeated_calls", "Calls of its partitions for an id that may have been billed before."),
    ("umavez_bill_in_doubt_calls", "Calls of its partitions that are in doubt."),
    ("umavez_bill_weight", "What the answered calls of its partitions have cost, in the unit of the price."),
    ("umavez_spent_today", "What its partitions have spent in this day of UTC."),
    ("umavez_cap_per_day", "The whole group's cap, if there is one."),
    ("umavez_cap_reached", "1 while records wait for a spending cap."),
    ("umavez_memory_bytes", "Held for unfinished records, the filling batch and the caches."),
    ("umavez_memory_limit_bytes", "The memory setting, which also covers RocksDB and the batch in flight."),
    ("umavez_busy_ratio", "The share of the time for which the steps' thread, or the calls' runtime, works."),
];

pub(crate) fn describe() {
    COUNTERS.into_iter().for_each(|(name, help)| describe_counter!(name, help));
    HISTOGRAMS.into_iter().for_each(|(name, help)| describe_histogram!(name, help));
    GAUGES.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
    ["umavez_rebalances_total", "umavez_restored_records_total"]
        .into_iter()
        .for_each(|name| counter!(name).increment(0));
}
