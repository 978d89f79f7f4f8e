# promtool test rules deploy/prometheus/alerts.test.yml
#
# A sample is a minute. Each check lists every alert that fires, so it also shows that no other does.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: antifraude never started
    interval: 1m
    input_series:
      - { series: 'up{job="database",instance="a"}', values: 0x10 }
    promql_expr_test:
      - expr: &firing 'count without (alertstate) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="UmavezStopped",severity="critical",job="antifraude"}', value: 1 }

  - name: another application goes away, and comes back
    interval: 1m
    input_series:
      - &running { series: 'umavez_partitions{job="antifraude",instance="a"}', values: 3x90 }
      - { series: 'umavez_partitions{job="geocode",instance="a"}', values: 3x9 stale _x19 3x10 }
      - { series: 'up{job="geocode",instance="a"}', values: 1x9 0x20 1x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 12m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="UmavezStopped",severity="critical",job="geocode"}', value: 1 }
      - { expr: *firing, eval_time: 32m, exp_samples: [] }

  - name: the instances answer, and none owns a partition
    interval: 1m
    input_series:
      - { series: 'umavez_partitions{job="antifraude",instance="a"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="UmavezStopped",severity="critical",job="antifraude"}', value: 1 }

  - name: one instance keeps crashing, one restarts, one is scaled away, and a stranger is down
    interval: 1m
    input_series:
      - *running
      - { series: 'up{job="antifraude",instance="a"}', values: 1x30 }
      - { series: 'up{job="antifraude",instance="crashing"}', values: 1x4 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1x11 }
      - { series: 'up{job="antifraude",instance="restarted"}', values: 1x4 0 0 0 1x22 }
      - { series: 'up{job="antifraude",instance="removed"}', values: 1x4 0 0 0 0 stale }
      - { series: 'up{job="database",instance="a"}', values: 0x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - { labels: '{alertname="UmavezInstanceDown",severity="warning",job="antifraude",instance="crashing"}', value: 1 }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="UmavezInstanceDown",severity="warning",job="antifraude",instance="crashing"}', value: 1 }
      - { expr: *firing, eval_time: 25m, exp_samples: [] }

  - name: one instance is not ready, and one restores
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_ready{job="antifraude",instance="a"}', values: 0x20 1x10 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="restoring"}', values: 0x30 }
      - { series: 'umavez_ready{job="antifraude",instance="b"}', values: 0x20 1x10 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="b",diagnosis="restoring"}', values: 1x20 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="UmavezNotReady",severity="warning",job="antifraude",instance="a"}', value: 1 }
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="UmavezNotReady",severity="warning",job="antifraude",instance="a"}', value: 1 }
          - { labels: '{alertname="UmavezRestoringLong",severity="warning",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 24m, exp_samples: [] }

  - name: each diagnosis raises its own alert, once for a job
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_diagnosis{job="antifraude",instance="c",diagnosis="healthy"}', values: 1x70 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="provider"}', values: 1x9 0x60 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="b",diagnosis="provider"}', values: 1x9 0x60 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="kafka"}', values: 0x9 1x9 0x50 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="bad-input"}', values: 0x19 1x9 0x40 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="capacity"}', values: 0x29 1x19 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="UmavezProviderFailing",severity="critical",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 13m, exp_samples: [] }
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="UmavezKafkaFailing",severity="critical",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 23m, exp_samples: [] }
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - { labels: '{alertname="UmavezBadInput",severity="warning",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 43m, exp_samples: [] }
      - expr: *firing
        eval_time: 48m
        exp_samples:
          - { labels: '{alertname="UmavezOutOfCapacity",severity="warning",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 53m, exp_samples: [] }

  - name: short troubles raise nothing
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="provider"}', values: 0 1 1 1 0x20 }
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="capacity"}', values: 0 0 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 7m, exp_samples: [] }
      - { expr: *firing, eval_time: 22m, exp_samples: [] }

  - name: an operator's pause
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="paused"}', values: 1x40 0x10 }
      - { series: 'umavez_paused{job="antifraude",instance="a"}', values: 1x40 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 29m, exp_samples: [] }
      - expr: *firing
        eval_time: 32m
        exp_samples:
          - { labels: '{alertname="UmavezPaused",severity="warning",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 44m, exp_samples: [] }

  - name: a reached cap is not a pause
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_diagnosis{job="antifraude",instance="a",diagnosis="paused"}', values: 1x40 0x10 }
      - { series: 'umavez_paused{job="antifraude",instance="a"}', values: 0x50 }
      - { series: 'umavez_cap_reached{job="antifraude",instance="a",external="risk"}', values: 1x40 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="UmavezCapReached",severity="critical",job="antifraude",external="risk"}', value: 1 }
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="UmavezCapReached",severity="critical",job="antifraude",external="risk"}', value: 1 }
      - { expr: *firing, eval_time: 44m, exp_samples: [] }

  - name: a late event stays late while its partition moves
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_oldest_undecided_age_seconds{job="antifraude",instance="a",topic="in",partition="0"}', values: 0+60x14 stale }
      - { series: 'umavez_oldest_undecided_age_seconds{job="antifraude",instance="b",topic="in",partition="0"}', values: _x16 960+60x4 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="UmavezEventsLate",severity="critical",job="antifraude"}', value: 1 }
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="UmavezEventsLate",severity="critical",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 24m, exp_samples: [] }
    alert_rule_test:
      - alertname: UmavezEventsLate
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, job: antifraude }
            exp_annotations:
              summary: "antifraude: an event has been undecided for 14m 0s."
              description: The diagnosis on the status page says why, and `status` shows the partition.

  - name: a backlog that is soon cleared
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_oldest_undecided_age_seconds{job="antifraude",instance="a",topic="in",partition="0"}', values: 0 900 400 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 7m, exp_samples: [] }

  - name: a waiting letter grows old, and a parked one may
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_dead_letter_oldest_age_seconds{job="antifraude",instance="a",topic="in",partition="0",state="waiting"}', values: 3000+60x25 0x20 }
      - { series: 'umavez_dead_letter_oldest_age_seconds{job="antifraude",instance="a",topic="in",partition="0",state="parked"}', values: 90000+60x45 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - { labels: '{alertname="UmavezLettersWaitingLong",severity="warning",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }

  - name: one more letter is parked
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_records_total{job="antifraude",instance="a",outcome="permanent_letter"}', values: 7x9 8x40 }
      - { series: 'umavez_records_total{job="antifraude",instance="a",outcome="transient_letter"}', values: 0+100x50 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="UmavezLettersParked",severity="warning",job="antifraude"}', value: 1 }
      - { expr: *firing, eval_time: 45m, exp_samples: [] }

  - name: parked letters that move, and a restart, are nothing new
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_records_total{job="antifraude",instance="a",outcome="permanent_letter"}', values: 7x9 0x20 }
      - { series: 'umavez_dead_letters{job="antifraude",instance="a",topic="in",partition="0",state="parked"}', values: 7x9 stale }
      - { series: 'umavez_dead_letters{job="antifraude",instance="b",topic="in",partition="0",state="parked"}', values: _x12 7x18 }
    promql_expr_test:
      - { expr: *firing, eval_time: 11m, exp_samples: [] }
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: the cap is near for the group, through a restore, until midnight
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_cap_per_day{job="antifraude",instance="a",external="risk"}', values: 1000x60 }
      - { series: 'umavez_cap_per_day{job="antifraude",instance="b",external="risk"}', values: 1000x60 }
      - { series: 'umavez_spent_today{job="antifraude",instance="a",external="risk"}', values: 350x9 450x29 0x20 }
      - { series: 'umavez_spent_today{job="antifraude",instance="b",external="risk"}', values: 350x9 450x14 0 0 0 450x11 0x20 }
      - { series: 'umavez_spent_today{job="antifraude",instance="a",external="uncapped"}', values: 5000x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - { labels: '{alertname="UmavezCapNear",severity="warning",job="antifraude",external="risk"}', value: 1 }
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - { labels: '{alertname="UmavezCapNear",severity="warning",job="antifraude",external="risk"}', value: 1 }
      - { expr: *firing, eval_time: 48m, exp_samples: [] }
    alert_rule_test:
      - alertname: UmavezCapNear
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, job: antifraude, external: risk }
            exp_annotations:
              summary: "antifraude: 90% of today's cap for risk is spent."
              description: If the traffic is genuine, restart every instance with a higher cap. The day ends at midnight UTC.

  - name: a rolling restart counts partitions twice, and another job has its own cap
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_cap_per_day{job="antifraude",instance="a",external="risk"}', values: 1000x30 }
      - { series: 'umavez_spent_today{job="antifraude",instance="a",external="risk"}', values: 600x30 }
      - { series: 'umavez_spent_today{job="antifraude",instance="b",external="risk"}', values: 0x9 300 0 0 300 0 0 300 0 0 300 0x10 }
      - { series: 'umavez_partitions{job="geocode",instance="a"}', values: 1x30 }
      - { series: 'umavez_cap_per_day{job="geocode",instance="a",external="risk"}', values: 1000x30 }
      - { series: 'umavez_spent_today{job="geocode",instance="a",external="risk"}', values: 600x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 11m, exp_samples: [] }
      - { expr: *firing, eval_time: 17m, exp_samples: [] }
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [] }

  - name: calls are repeated, and later in doubt
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_calls_total{job="antifraude",instance="a",external="risk",result="answered"}', values: 0+1000x90 }
      - { series: 'umavez_calls_repeated_total{job="antifraude",instance="a",external="risk"}', values: 0+20x25 500x65 }
      - { series: 'umavez_calls_in_doubt_total{job="antifraude",instance="a",external="risk"}', values: 0x40 20+20x24 500x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="UmavezCallsRepeated",severity="warning",job="antifraude",external="risk"}', value: 1 }
      - { expr: *firing, eval_time: 40m, exp_samples: [] }
      - expr: *firing
        eval_time: 64m
        exp_samples:
          - { labels: '{alertname="UmavezCallsInDoubt",severity="warning",job="antifraude",external="risk"}', value: 1 }
      - { expr: *firing, eval_time: 80m, exp_samples: [] }

  - name: one kill, a small share and a few calls raise nothing
    interval: 1m
    input_series:
      - *running
      - { series: 'umavez_calls_total{job="antifraude",instance="a",external="risk",result="answered"}', values: 0+1000x90 }
      - { series: 'umavez_calls_repeated_total{job="antifraude",instance="a",external="risk"}', values: 0x9 128x30 }
      - { series: 'umavez_calls_in_doubt_total{job="antifraude",instance="a",external="risk"}', values: 0+5x40 }
      - { series: 'umavez_calls_total{job="antifraude",instance="a",external="rare",result="answered"}', values: 0+1x40 }
      - { series: 'umavez_calls_repeated_total{job="antifraude",instance="a",external="rare"}', values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 }
      - { series: 'umavez_calls_in_doubt_total{job="antifraude",instance="a",external="rare"}', values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 }
    promql_expr_test:
      - { expr: *firing, eval_time: 18m, exp_samples: [] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }
      - { expr: *firing, eval_time: 34m, exp_samples: [] }
