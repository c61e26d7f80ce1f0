# Prometheus rules. They expect each replica to be scraped by itself, in a job whose name starts with "fmserve".
# A fleet is one job. The thresholds are a starting point for hourly retraining and a budget of a few milliseconds.
groups:
  - name: fmserve-serving
    rules:
      - alert: FmserveDown
        expr: up{job=~"fmserve.*"} == 0 or absent(up{job=~"fmserve.*"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "fmserve" }} cannot be scraped.'

      - alert: FmserveNotReady
        expr: fmserve_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /health/ready says why."

      - alert: FmserveFailingRequests
        expr: >-
          sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank", status=~"5.."}[5m]))
          / sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx. If fmserve_shed_total is rising, add workers or replicas."

      - alert: FmserveBadRequests
        expr: >-
          sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank", status=~"4.."}[5m]))
          / sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 4xx. The replies name the cause."

      - alert: FmserveSlow
        expr: histogram_quantile(0.99, sum by (job, route, le) (rate(fmserve_request_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.route }} is {{ $value | humanizeDuration }}."

      - alert: FmserveWorkerDied
        expr: increase(fmserve_worker_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} replaced a worker. Look at its log and its memory limit."

  # While these fire, the last good model is still served.
  - name: fmserve-store
    rules:
      - alert: FmserveStoreUnreachable
        expr: fmserve_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store, so no new model or rollback can reach it."

      - alert: FmserveStoreProblem
        expr: fmserve_problem{kind!="unreachable"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "What {{ $labels.instance }} should serve is missing or was refused ({{ $labels.kind }}). Its /model says why."

      - alert: FmserveStoreHeld
        expr: max by (job) (fmserve_store_held) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "A rollback still holds the store. Nothing new goes live until someone runs fmserve activate."

      - alert: FmserveModelStale
        expr: >-
          max by (job) (fmserve_model_age_seconds unless (fmserve_pinned == 1 or fmserve_store_held == 1)) > 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The served model was published {{ $value | humanizeDuration }} ago. Look at the training job."

      - alert: FmserveVersionsDiffer
        expr: >-
          count by (job) (count by (job, version) (fmserve_model_info unless ignoring (version) fmserve_pinned == 1)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replicas that are not pinned serve {{ $value }} different models."

  # Each compares the last minutes with earlier hours, so it clears by itself once the change is old.
  - name: fmserve-scores
    rules:
      - record: job:fmserve_p_click_count:rate10m
        expr: sum by (job) (rate(fmserve_p_click_count[10m]))

      - record: job:fmserve_p_click:mean10m
        expr: sum by (job) (rate(fmserve_p_click_sum[10m])) / (job:fmserve_p_click_count:rate10m > 1)

      - record: job_field:fmserve_unknown_values:share10m
        expr: >-
          sum by (job, field) (rate(fmserve_unseen_values_total[10m]) + rate(fmserve_missing_values_total[10m]))
          / on (job) group_left () (job:fmserve_p_click_count:rate10m > 1)

      - alert: FmserveScoresShifted
        expr: >-
          (job:fmserve_p_click:mean10m / avg_over_time(job:fmserve_p_click:mean10m[1h] offset 1h) > 1.5)
          or (job:fmserve_p_click:mean10m / avg_over_time(job:fmserve_p_click:mean10m[1h] offset 1h) < 1 / 1.5)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The mean p_click is {{ printf "%.2f" $value }} times what it was. If a new model did it, run fmserve rollback.'

      - alert: FmserveFieldChanged
        expr: >-
          job_field:fmserve_unknown_values:share10m
          - avg_over_time(job_field:fmserve_unknown_values:share10m[6h] offset 1h) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.field }} is unseen or missing in {{ $value | humanizePercentage }} more of the rows. A caller may have renamed or recoded it."
