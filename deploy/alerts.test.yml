# promtool test rules deploy/alerts.test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy fleet with a canary, a new second model on trial, a brief outage and a field that is always sparse
    interval: 1m
    input_series:
      - {series: 'up{job="fmserve", instance="a"}', values: 1x170 0 0 1x10}
      - {series: 'up{job="other", instance="z"}', values: 0x180}
      - {series: 'fmserve_ready{job="fmserve", instance="a"}', values: 1x180}
      - {series: 'fmserve_store_up{job="fmserve", instance="a"}', values: 1x177 0 0 0}
      - {series: 'fmserve_store_held{job="fmserve", instance="a", model="default"}', values: 0x120 1x60}
      - {series: 'fmserve_problem{job="fmserve", instance="a", kind="model"}', values: 0x180}
      - {series: 'fmserve_worker_restarts_total{job="fmserve", instance="a"}', values: 0x60 1x120}
      - {series: 'fmserve_requests_total{job="fmserve", instance="a", route="/predict", status="200"}', values: 0+6000x180}
      - {series: 'fmserve_requests_total{job="fmserve", instance="a", route="/predict", status="503"}', values: 0+6x180}
      - {series: 'fmserve_requests_total{job="fmserve", instance="a", route="/predict", status="422"}', values: 0+6x180}
      - {series: 'fmserve_requests_total{job="fmserve", instance="a", route="other", status="404"}', values: 0+600x180}
      - {series: 'fmserve_request_seconds_bucket{job="fmserve", instance="a", route="/predict", le="0.005"}', values: 0+6000x180}
      - {series: 'fmserve_request_seconds_bucket{job="fmserve", instance="a", route="/predict", le="+Inf"}', values: 0+6000x180}
      - {series: 'fmserve_p_click_count{job="fmserve", instance="a", model="default", side="live"}', values: 0+6000x180}
      - {series: 'fmserve_p_click_sum{job="fmserve", instance="a", model="default", side="live"}', values: 0+60x150 9072+72x29}
      - {series: 'fmserve_unseen_values_total{job="fmserve", instance="a", field="user", model="default"}', values: 0+3000x180}
      - {series: 'fmserve_missing_values_total{job="fmserve", instance="a", field="user", model="default"}', values: 0+1000x180}
      - {series: 'fmserve_model_info{job="fmserve", instance="a", version="1", model="default"}', values: 1x180}
      - {series: 'fmserve_model_info{job="fmserve", instance="canary", version="2", model="default"}', values: 1x180}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="default"}', values: 0+60x180}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="canary", model="default"}', values: 90000+60x180}
      - {series: 'fmserve_pinned{job="fmserve", instance="a", model="default"}', values: 0x180}
      - {series: 'fmserve_pinned{job="fmserve", instance="canary", model="default"}', values: 1x180}
      - {series: 'fmserve_model_info{job="fmserve", instance="a", version="3", model="cvr"}', values: 1x180}
      - {series: 'fmserve_p_click_count{job="fmserve", instance="a", model="cvr", side="live"}', values: _x150 0+60000x29}
      - {series: 'fmserve_p_click_sum{job="fmserve", instance="a", model="cvr", side="live"}', values: _x150 0+6000x29}
      - {series: 'fmserve_p_click_count{job="fmserve", instance="a", model="cvr", side="trial"}', values: _x150 0+600x29}
      - {series: 'fmserve_p_click_sum{job="fmserve", instance="a", model="cvr", side="trial"}', values: _x150 0+66x29}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples: []
      - {expr: *firing, eval_time: 172m, exp_samples: []}

  - name: nothing is scraped
    interval: 1m
    alert_rule_test:
      - alertname: FmserveDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: fmserve cannot be scraped.}

  - name: pods that are found by their annotations, of which one goes down
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", app="fmserve", instance="a"}', values: 1x10 0x10}
      - {series: 'up{job="kubernetes-pods", app="other", instance="z"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="FmserveDown"}', value: 1}]}

  - name: replicas that are down, not ready or losing workers
    interval: 1m
    input_series:
      - {series: 'up{job="fmserve", instance="a"}', values: 0x10}
      - {series: 'fmserve_ready{job="fmserve", instance="b"}', values: 0x10}
      - {series: 'fmserve_worker_restarts_total{job="fmserve", instance="c"}', values: 0x5 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="FmserveDown"}', value: 1}
          - {labels: '{alertname="FmserveNotReady"}', value: 1}
          - {labels: '{alertname="FmserveWorkerDied"}', value: 1}

  - name: overload, and a broken caller
    interval: 1m
    input_series:
      - &up {series: 'up{job="fmserve", instance="a"}', values: 1x180}
      - {series: 'fmserve_requests_total{job="fmserve", route="/predict", status="200"}', values: 0+900x20}
      - {series: 'fmserve_requests_total{job="fmserve", route="/predict", status="503"}', values: 0+50x20}
      - {series: 'fmserve_requests_total{job="fmserve", route="/rank", status="422"}', values: 0+50x20}
      - {series: 'fmserve_request_seconds_bucket{job="fmserve", route="/predict", le="0.01"}', values: 0+800x20}
      - {series: 'fmserve_request_seconds_bucket{job="fmserve", route="/predict", le="0.02"}', values: 0+900x20}
      - {series: 'fmserve_request_seconds_bucket{job="fmserve", route="/predict", le="+Inf"}', values: 0+900x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FmserveFailingRequests"}', value: 1}
          - {labels: '{alertname="FmserveBadRequests"}', value: 1}
          - {labels: '{alertname="FmserveSlow"}', value: 1}

  - name: one replica has long been cut off from the store
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_store_up{job="fmserve", instance="a"}', values: 0x20}
      - {series: 'fmserve_problem{job="fmserve", instance="a", kind="unreachable"}', values: 1x20}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="default"}', values: 30000+60x20}
      - {series: 'fmserve_model_info{job="fmserve", instance="a", version="1", model="default"}', values: 1x20}
      - {series: 'fmserve_model_info{job="fmserve", instance="b", version="2", model="default"}', values: 1x20}
      - {series: 'fmserve_pinned{job="fmserve", instance="a", model="default"}', values: 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FmserveStoreUnreachable"}', value: 1}
          - {labels: '{alertname="FmserveModelStale"}', value: 1}
          - {labels: '{alertname="FmserveVersionsDiffer"}', value: 1}

  - name: a forgotten hold, which explains the old model, and a refused catalog
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_store_held{job="fmserve", instance="a", model="default"}', values: 1x130}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="default"}', values: 30000+60x130}
      - {series: 'fmserve_problem{job="fmserve", instance="a", kind="catalog"}', values: 1x130}
    promql_expr_test:
      - expr: *firing
        eval_time: 130m
        exp_samples:
          - {labels: '{alertname="FmserveStoreHeld"}', value: 1}
          - {labels: '{alertname="FmserveStoreProblem"}', value: 1}

  - name: an old model, which neither a held catalog nor another model's hold explains
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_store_held{job="fmserve", instance="a", section="catalogs"}', values: 1x20}
      - {series: 'fmserve_store_held{job="fmserve", instance="a", model="cvr"}', values: 1x20}
      - {series: 'fmserve_store_held{job="fmserve", instance="a", model="default"}', values: 0x20}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="default"}', values: 30000+60x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="FmserveModelStale"}', value: 1}]}

  - name: a failover that lost a rollback, a model that the catalog does not suit, and a trial that scores double
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_problem{job="fmserve", instance="a", kind="behind", model="default"}', values: 1x20}
      - {series: 'fmserve_problem{job="fmserve", instance="a", kind="catalog", model="default"}', values: 1x20}
      - {series: 'fmserve_p_click_count{job="fmserve", model="cvr", side="live"}', values: 0+6000x20}
      - {series: 'fmserve_p_click_sum{job="fmserve", model="cvr", side="live"}', values: 0+60x20}
      - {series: 'fmserve_p_click_count{job="fmserve", model="cvr", side="trial"}', values: 0+600x20}
      - {series: 'fmserve_p_click_sum{job="fmserve", model="cvr", side="trial"}', values: 0+12x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FmserveStoreBehind"}', value: 1}
          - {labels: '{alertname="FmserveCatalogUnsuited"}', value: 1}
          - {labels: '{alertname="FmserveTrialScoresDiffer"}', value: 1}

  - name: an hourly job that has stopped, one that waits for a person, and one that is healthy, held or never ran
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="stopped"}', values: 10500+60x20}
      - {series: 'fmserve_retrain_pending{job="fmserve", instance="a", model="stopped"}', values: 0x20}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="waiting"}', values: 10500+60x20}
      - {series: 'fmserve_retrain_pending{job="fmserve", instance="a", model="waiting"}', values: 0x10 1x10}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="healthy"}', values: 3000+60x20}
      - {series: 'fmserve_retrain_pending{job="fmserve", instance="a", model="healthy"}', values: 0x20}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="held"}', values: 10500+60x20}
      - {series: 'fmserve_retrain_pending{job="fmserve", instance="a", model="held"}', values: 0x20}
      - {series: 'fmserve_store_held{job="fmserve", instance="a", model="held"}', values: 1x20}
      - {series: 'fmserve_model_age_seconds{job="fmserve", instance="a", model="imported"}', values: 10500+60x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FmserveRetrainStalled", model="stopped"}', value: 1}
          - {labels: '{alertname="FmserveRetrainPending", model="waiting"}', value: 1}

  - name: a container that ran out of memory, beside another service's
    interval: 1m
    input_series:
      - *up
      - {series: 'kube_pod_container_status_restarts_total{pod="fmserve-1", container="fmserve"}', values: 0x5 1x30}
      - {series: 'kube_pod_container_status_restarts_total{pod="other-1", container="other"}', values: 0+1x35}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="FmserveRestarted"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a prediction log on a full disk
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_log_records_total{job="fmserve", result="written"}', values: 0+600x10}
      - {series: 'fmserve_log_records_total{job="fmserve", result="failed"}', values: 0x8 5 9}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="FmservePredictionLogLosing"}', value: 1}

  - name: a prediction log that is too small, and one that S3 refuses for a moment and then for long
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_log_young_files_deleted_total{job="fmserve"}', values: 0x30 1x30}
      - {series: 'fmserve_log_upload_failures_total{job="fmserve"}', values: 0x10 3x20 4+1x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="FmservePredictionLogTooSmall"}', value: 1}
          - {labels: '{alertname="FmservePredictionLogNotUploaded"}', value: 1}

  - name: scores that triple or halve, and a field that is recoded or dropped
    interval: 1m
    input_series:
      - *up
      - {series: 'fmserve_p_click_count{job="fmserve", model="default", side="live"}', values: 0+6000x180}
      - {series: 'fmserve_p_click_sum{job="fmserve", model="default", side="live"}', values: 0+60x150 9180+180x29}
      - {series: 'fmserve_p_click_count{job="fmserve-video", model="default", side="live"}', values: 0+6000x180}
      - {series: 'fmserve_p_click_sum{job="fmserve-video", model="default", side="live"}', values: 0+60x150 9030+30x29}
      - {series: 'fmserve_p_click_count{job="fmserve-idle", model="default", side="live"}', values: 0+1x180}
      - {series: 'fmserve_p_click_sum{job="fmserve-idle", model="default", side="live"}', values: 0+0.01x150 2+0.5x29}
      - {series: 'fmserve_unseen_values_total{job="fmserve", field="city", model="default"}', values: 0x150 6000+6000x29}
      - {series: 'fmserve_missing_values_total{job="fmserve", field="city", model="default"}', values: 0x180}
      - {series: 'fmserve_unseen_values_total{job="fmserve", field="age", model="default"}', values: 0x180}
      - {series: 'fmserve_missing_values_total{job="fmserve", field="age", model="default"}', values: 0x150 3000+3000x29}
    promql_expr_test:
      - expr: *firing
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="FmserveScoresShifted"}', value: 2}
          - {labels: '{alertname="FmserveFieldChanged"}', value: 2}
