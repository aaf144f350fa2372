# Prometheus alert rules for hook. Scrape /metrics on the ops port of every replica.
groups:
  - name: hook
    rules:
      - alert: HookSpoolGrowing
        expr: hook_spool_records > 0 and deriv(hook_spool_records[5m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is spooling events faster than Kafka takes them"
          description: Requests get 503 once serve.spool_max is reached. `hook check` names the cause.

      - alert: HookSpoolRefused
        expr: hook_spool_refused_records > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Kafka refuses {{ $value }} spooled records of {{ $labels.instance }}"
          description: They are kept. `hook check` names the topic setting or the permission to mend.

      - alert: HookKafkaUnreachable
        expr: hook_kafka_reachable == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka"
          description: Events wait in the spool, and none is relayed or delivered.

      # The admin's figure is there also while no relay runs.
      - alert: HookRelayLag
        expr: sum(hook_relay_lag_records) > 10000 or max(hook_index_relay_lag_records) > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The relay is {{ $value }} records behind"
          description: Check that `hook relay` runs and is ready. More replicas help, up to the partition count.

      - alert: HookRelayStopped
        expr: max(min_over_time(hook_index_relay_lag_records[10m])) > 0 unless sum(increase(hook_relay_records_total[10m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Events are waiting, and no relay has worked for 10 minutes
          description: They are safe until kafka.retention. Start `hook relay`, or read its log.

      - alert: HookDeadLetters
        expr: sum by (endpoint) (increase(hook_deliver_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Deliveries to {{ $labels.endpoint }} were given up"
          description: "`hook dlq` says why, and `hook replay --status failed` sends them again."

      - alert: HookBreakerOpen
        expr: max by (endpoint) (max_over_time(hook_deliver_breaker_open[1m])) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.endpoint }} keeps failing, so its breaker is open"
          description: Its deliveries wait. `hook endpoints` shows the last attempt.

      # More than ten, and more than three times the rate of the six hours before.
      - alert: HookRejectionsRising
        expr: |
          sum by (source) (increase(hook_requests_total{source!="", outcome!~"accepted|duplicate|handshake"}[10m])) > 10
          unless
          sum by (source) (rate(hook_requests_total{outcome!~"accepted|duplicate|handshake"}[10m]))
            <= 3 * sum by (source) (rate(hook_requests_total{outcome!~"accepted|duplicate|handshake"}[6h] offset 10m))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.source }} are being refused"
          description: "`hook rejections` gives the cause. A secret that was rotated on one side only is the usual one."

      # Only a source that was busy at this time last week, so that nights and weekends stay quiet.
      - alert: HookSourceQuiet
        expr: |
          sum by (source) (increase(hook_events_stored_total[2h] offset 1w)) > 20
          unless
          sum by (source) (increase(hook_events_stored_total[2h])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} has sent nothing for two hours"
          description: The provider may have disabled the webhook. Check its delivery log, and `hook rejections`.
