# Prometheus rules. They expect each replica to be scraped by itself, with a job or an app label that starts with "fmserve".
# A fleet is one job. The thresholds are a starting point for hourly retraining and a budget of a few milliseconds.
groups:
  - name: fmserve-serving
    rules:
      - alert: FmserveDown
        # Pods that are found by their annotations share one job with other services, and keep their own labels.
        expr: >-
          (up{job=~"fmserve.*"} or up{app=~"fmserve.*"}) == 0
          or absent(up{job=~"fmserve.*"} or up{app=~"fmserve.*"})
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
          sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank|/v2/.*", status=~"5.."}[5m]))
          / sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank|/v2/.*"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx. If fmserve_shed_total is rising, add workers or replicas."

      - alert: FmserveBadRequests
        expr: >-
          sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank|/v2/.*", status=~"4.."}[5m]))
          / sum by (job) (rate(fmserve_requests_total{route=~"/predict|/rank|/v2/.*"}[5m])) > 0.01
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

      # Kubernetes kills the whole container when memory runs out, so no supervisor is left to count it.
      # This series comes from kube-state-metrics.
      - alert: FmserveRestarted
        expr: increase(kube_pod_container_status_restarts_total{container="fmserve"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The container of {{ $labels.pod }} was restarted. kubectl describe pod says whether it ran out of memory."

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
        expr: fmserve_problem{kind!~"unreachable|behind|worker"} == 1 unless fmserve_problem{kind="catalog", model!=""}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            What {{ $labels.instance }} should serve{{ with $labels.model }} as {{ . }}{{ end }} is missing or was
            refused ({{ $labels.kind }}). Its /model says why.

      - alert: FmserveStoreBehind
        expr: fmserve_problem{kind="behind"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} has lost a change, or is a replica that gets none. A rollback may not hold."

      - alert: FmserveCatalogUnsuited
        expr: fmserve_problem{kind="catalog", model!=""} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves {{ $labels.model }} with an earlier catalog, or with none. Its /model says why."

      - alert: FmserveStoreHeld
        expr: max by (job, model, section) (fmserve_store_held) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: >-
            A rollback still holds {{ with $labels.model }}the model {{ . }}{{ else }}the catalog{{ end }}.
            Nothing new goes live there until someone runs fmserve activate.

      - alert: FmserveModelStale
        expr: >-
          max by (job, model) (fmserve_model_age_seconds unless (fmserve_pinned == 1 or fmserve_store_held == 1))
          > 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The model {{ $labels.model }} was published {{ $value | humanizeDuration }} ago. Look at its training job."

      - alert: FmserveVersionsDiffer
        expr: >-
          count by (job, model)
          (count by (job, model, version) (fmserve_model_info unless ignoring (version) fmserve_pinned == 1)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replicas that are not pinned serve {{ $value }} different versions of {{ $labels.model }}."

  # These watch only the models that `fmserve retrain` has run for.
  - name: fmserve-retrain
    rules:
      - alert: FmserveRetrainPending
        expr: max by (job, model) (fmserve_retrain_pending) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The clicks of {{ $labels.model }} have changed suddenly, or part of its prediction log is missing, so it has
            stopped learning. Repair the files, or run fmserve retrain with --accept-shift.

      - alert: FmserveRetrainStalled
        expr: >-
          max by (job, model) (
          (fmserve_model_age_seconds and fmserve_retrain_pending == 0)
          unless (fmserve_pinned == 1 or fmserve_store_held == 1)
          ) > 3 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Nothing has been published for {{ $labels.model }} in {{ $value | humanizeDuration }}. Look at the output of
            fmserve retrain, and at whether the tracker's files still arrive.

  - name: fmserve-scores
    rules:
      - record: job_model_side:fmserve_p_click_count:rate10m
        expr: sum by (job, model, side) (rate(fmserve_p_click_count[10m]))

      - record: job_model_side:fmserve_p_click:mean10m
        expr: >-
          sum by (job, model, side) (rate(fmserve_p_click_sum[10m]))
          / (job_model_side:fmserve_p_click_count:rate10m > 1)

      - record: job_model_field:fmserve_unknown_values:share10m
        expr: >-
          sum by (job, model, field) (rate(fmserve_unseen_values_total[10m]) + rate(fmserve_missing_values_total[10m]))
          / on (job, model) group_left () (sum by (job, model) (job_model_side:fmserve_p_click_count:rate10m) > 1)

      - alert: FmserveTrialScoresDiffer
        expr: >-
          (job_model_side:fmserve_p_click:mean10m{side="trial"}
          / ignoring (side) job_model_side:fmserve_p_click:mean10m{side="live"} > 1.5)
          or (job_model_side:fmserve_p_click:mean10m{side="trial"}
          / ignoring (side) job_model_side:fmserve_p_click:mean10m{side="live"} < 1 / 1.5)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The version of {{ $labels.model }} that is on trial scores {{ printf "%.2f" $value }} times the live one.
            fmserve trial --stop ends it.

      - alert: FmservePredictionLogLosing
        expr: increase(fmserve_log_records_total{result=~"too_slow|failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops records of its prediction log. Its disk is too slow, or full."

      - alert: FmservePredictionLogTooSmall
        expr: increase(fmserve_log_young_files_deleted_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} deletes files of its prediction log that are younger than a day, and may not have been
            learnt. Raise FMSERVE_LOG_MAX_MB, or lower FMSERVE_LOG_SHARE.

      - alert: FmservePredictionLogNotUploaded
        expr: increase(fmserve_log_upload_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot upload its prediction log to S3. Its own log says why."

      # These two compare the last minutes with earlier hours, so they clear by themselves once the change is old.
      - alert: FmserveScoresShifted
        expr: >-
          (job_model_side:fmserve_p_click:mean10m{side="live"}
          / avg_over_time(job_model_side:fmserve_p_click:mean10m[1h] offset 1h) > 1.5)
          or (job_model_side:fmserve_p_click:mean10m{side="live"}
          / avg_over_time(job_model_side:fmserve_p_click:mean10m[1h] offset 1h) < 1 / 1.5)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The mean p_click of {{ $labels.model }} is {{ printf "%.2f" $value }} times what it was.
            If a new version did it, run fmserve rollback.

      - alert: FmserveFieldChanged
        expr: >-
          job_model_field:fmserve_unknown_values:share10m
          - avg_over_time(job_model_field:fmserve_unknown_values:share10m[6h] offset 1h) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.field }} is unseen or missing in {{ $value | humanizePercentage }} more of the rows of {{ $labels.model }}. A caller may have renamed or recoded it."
