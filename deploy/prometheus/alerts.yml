# One job is one application. `critical` means that events are not being decided now.
#
# The gauges of a partition move with it: for a moment two instances may report it, and during its
# restore none does. So what is new is judged by counters, and gauges only over a window.
groups:
  - name: umavez-instances
    rules:
      # A job is known by its metrics for a day. The one that is named here is missed for ever,
      # even if it never started.
      - alert: UmavezStopped
        expr: |
          (group by (job) (last_over_time(umavez_partitions[1d])) unless on (job) umavez_partitions > 0)
          or absent(umavez_partitions{job="antifraude"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }}: no instance is seen to own a partition."
          description: >-
            Read the last lines of an instance's log, which say why it stopped, and run `check`.
            If the instances are well, Prometheus cannot reach them.

      # An average, since an instance that keeps crashing answers now and then.
      - alert: UmavezInstanceDown
        expr: avg_over_time(up[5m]) < 0.5 and up and on (job) umavez_partitions > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: {{ $labels.instance }} is down, or keeps restarting."
          description: Read the last lines of its log. Run `status` to see that the others have taken its partitions.

      - alert: UmavezNotReady
        expr: umavez_ready == 0 unless on (job, instance) umavez_diagnosis{diagnosis="restoring"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: {{ $labels.instance }} has not been ready for 10 minutes."
          description: It is out of the group, or a step hangs. Its log says what it waits for, and `check` tries Kafka.

  # Each asks that some instance has had the diagnosis for most of the time, so that a short change
  # neither raises nor clears it.
  - name: umavez-diagnosis
    rules:
      - alert: UmavezProviderFailing
        expr: max by (job) (avg_over_time(umavez_diagnosis{diagnosis="provider"}[2m])) > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }}: the provider is down, slow or throttling."
          description: >-
            See on the status page how calls fail, and tell the provider. More instances will not help.
            Waiting events are decided by themselves once it is back.

      - alert: UmavezKafkaFailing
        expr: max by (job) (avg_over_time(umavez_diagnosis{diagnosis="kafka"}[2m])) > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }}: Kafka does not take commits or give records, or is slow to."
          description: Run `check`, and look at the brokers and their in-sync replicas. Work resumes by itself.

      - alert: UmavezOutOfCapacity
        expr: max by (job) (avg_over_time(umavez_diagnosis{diagnosis="capacity"}[2m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: events come faster than they are decided."
          description: >-
            The status page names what is full. Raise the call slots or the rate limit, or add instances
            for CPU. None of those helps one hot key.

      - alert: UmavezBadInput
        expr: max by (job) (avg_over_time(umavez_diagnosis{diagnosis="bad-input"}[2m])) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: the input keeps bringing records that cannot be decided."
          description: Run `dlq list --class permanent --since '1h ago'`, and take the cause to the input's producer.

      - alert: UmavezRestoringLong
        expr: max by (job) (avg_over_time(umavez_diagnosis{diagnosis="restoring"}[2m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: partitions have been restoring for 15 minutes."
          description: The log says how long is left, or where the restore stands still. If it moves, let it finish.

      # A reached cap has this diagnosis too, and an alert of its own.
      - alert: UmavezPaused
        expr: |
          max by (job) (avg_over_time(umavez_diagnosis{diagnosis="paused"}[2m])) > 0.5
          and on (job) max_over_time(umavez_paused[2m]) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: calls have been paused for 30 minutes."
          description: An operator ran `pause`. Run `resume` before the input's retention takes the waiting records.

  - name: umavez-events
    rules:
      - alert: UmavezEventsLate
        expr: max by (job) (max_over_time(umavez_oldest_undecided_age_seconds[2m])) > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }}: an event has been undecided for {{ $value | humanizeDuration }}."
          description: The diagnosis on the status page says why, and `status` shows the partition.

      - alert: UmavezLettersWaitingLong
        expr: max by (job) (max_over_time(umavez_dead_letter_oldest_age_seconds{state="waiting"}[5m])) > 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: a dead letter has waited {{ $value | humanizeDuration }} for its redrive."
          description: Run `dlq list --class transient`. If the provider is well, `dlq redrive --class transient` ends the wait.

      - alert: UmavezLettersParked
        expr: sum by (job) (increase(umavez_records_total{outcome="permanent_letter"}[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: dead letters were parked in the last 30 minutes."
          description: >-
            They wait for a person, also after this alert ends. Run `dlq list --class permanent`,
            then `dlq redrive` or `dlq discard`.

  - name: umavez-money
    rules:
      # The median is moved neither by a partition that is counted twice nor by one that is missing.
      - alert: UmavezCapNear
        expr: |
          quantile_over_time(0.5, (
            sum by (job, external) (umavez_spent_today) / max by (job, external) (umavez_cap_per_day)
          )[10m:1m]) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: {{ $value | humanizePercentage }} of today's cap for {{ $labels.external }} is spent."
          description: If the traffic is genuine, restart every instance with a higher cap. The day ends at midnight UTC.

      - alert: UmavezCapReached
        expr: max by (job, external) (max_over_time(umavez_cap_reached[2m])) == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }}: records wait for the spending cap of {{ $labels.external }}."
          description: >-
            `status` shows what was spent. Restart every instance with a higher cap, or let the records
            wait for the next hour or day of UTC.

      # These two last longer than their window, so that the calls of one kill raise neither.
      - alert: UmavezCallsRepeated
        expr: |
          (sum by (job, external) (increase(umavez_calls_repeated_total[10m])) > 5)
          / sum by (job, external) (increase(umavez_calls_total[10m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: {{ $value | humanizePercentage }} of calls to {{ $labels.external }} may be paid twice."
          description: >-
            Look for timeouts and for instances that are killed. If the provider ignores the idempotency
            key, have calls in doubt looked up or parked.

      - alert: UmavezCallsInDoubt
        expr: |
          (sum by (job, external) (increase(umavez_calls_in_doubt_total[10m])) > 5)
          / sum by (job, external) (increase(umavez_calls_total[10m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }}: {{ $value | humanizePercentage }} of calls to {{ $labels.external }} get no answer."
          description: They may be billed all the same. If the provider's latency is near the timeout, raise the timeout.
