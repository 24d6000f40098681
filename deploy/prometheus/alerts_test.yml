# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="lookonce",instance="a"}', values: 1x4 0x10}
      - {series: 'up{job="lookonce-batch",instance="b"}', values: 0x15}
    alert_rule_test:
      - {alertname: LookonceDown, eval_time: 6m}
      - alertname: LookonceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: lookonce, instance: a}
            exp_annotations: {summary: a does not answer.}

  - interval: 1m
    input_series:
      - {series: 'lookonce_frames_decoded_total{source="gate"}', values: 0+300x20}
      - {series: 'lookonce_frames_published_total{source="gate"}', values: 0+300x9 2700x10}
    alert_rule_test:
      - {alertname: LookonceNothingStored, eval_time: 10m}
      - alertname: LookonceNothingStored
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Cameras deliver frames, but none is stored. Redis may be away or full."}

  - interval: 1m
    input_series:
      - {series: 'lookonce_group_lost_events_total{group="slow"}', values: _x5 7x20 9x5}
    alert_rule_test:
      - {alertname: LookonceEventsLost, eval_time: 4m}
      - alertname: LookonceEventsLost
        eval_time: 6m
        exp_alerts: &lost
          - exp_labels: {severity: critical, group: slow}
            exp_annotations: {summary: Events were trimmed before group slow acknowledged them.}
      - {alertname: LookonceEventsLost, eval_time: 20m}
      - {alertname: LookonceEventsLost, eval_time: 28m, exp_alerts: *lost}

  - interval: 1m
    input_series:
      - {series: 'lookonce_group_backlog_seconds{group="slow"}', values: 0+60x20}
      - {series: 'lookonce_group_backlog_seconds{group="quick"}', values: 2x20}
    alert_rule_test:
      - {alertname: LookonceGroupBehind, eval_time: 12m}
      - alertname: LookonceGroupBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, group: slow}
            exp_annotations: {summary: Group slow is over ten minutes behind.}

  - interval: 1m
    input_series:
      - {series: 'lookonce_source_up{source="dead"}', values: 1 0x12}
      - {series: 'lookonce_source_up{source="shaky"}', values: 1 0 1 0 1 0 1 0 1 1 1 1}
      - {series: 'lookonce_source_up{source="files"}', values: 0x12}
    alert_rule_test:
      - {alertname: LookonceCameraDown, eval_time: 4m}
      - alertname: LookonceCameraDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, source: dead}
            exp_annotations: {summary: Camera dead is down. `lookonce job status` has its last error.}
      - {alertname: LookonceCameraFlapping, eval_time: 4m}
      - alertname: LookonceCameraFlapping
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, source: shaky}
            exp_annotations: {summary: Camera shaky keeps losing its connection.}

  - interval: 1m
    input_series:
      - {series: 'lookonce_frames_decoded_total{source="gate"}', values: 0+100x20}
      - {series: 'lookonce_frames_dropped_total{source="gate",reason="overload"}', values: 0+3x20}
      - {series: 'lookonce_frames_dropped_total{source="gate",reason="behind"}', values: 0+3x20}
      - {series: 'lookonce_frames_decoded_total{source="yard"}', values: 0+100x20}
      - {series: 'lookonce_frames_dropped_total{source="yard",reason="overload"}', values: 0+3x20}
    alert_rule_test:
      - {alertname: LookonceFramesDropped, eval_time: 5m}
      - alertname: LookonceFramesDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, source: gate}
            exp_annotations: {summary: "Camera gate drops over 5% of its frames. Lower its fps, or add a device."}

  - interval: 1m
    input_series:
      - {series: 'lookonce_frame_latency_seconds_bucket{source="gate",le="1.0"}', values: 0+90x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="gate",le="2.5"}', values: 0+100x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="gate",le="+Inf"}', values: 0+100x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="yard",le="1.0"}', values: 0+99x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="yard",le="2.5"}', values: 0+100x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="yard",le="+Inf"}', values: 0+100x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="files",le="2.5"}', values: 0x20}
      - {series: 'lookonce_frame_latency_seconds_bucket{source="files",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: LookonceLatencyHigh, eval_time: 5m}
      - alertname: LookonceLatencyHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, source: gate}
            exp_annotations: {summary: Over 5% of camera gate's frames take more than a second to be stored.}

  - interval: 1m
    input_series: # as many restarts among a hundred spot GPUs are no fault
      - {series: 'lookonce_restarts_total{instance="small"}', values: 1+1x10}
      - {series: 'lookonce_devices{instance="small"}', values: 1x10}
      - {series: 'lookonce_restarts_total{instance="large"}', values: 1+1x10}
      - {series: 'lookonce_devices{instance="large"}', values: 100x10}
    alert_rule_test:
      - {alertname: LookonceWorkersRestarting, eval_time: 1m}
      - alertname: LookonceWorkersRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: small}
            exp_annotations: {summary: Workers keep failing. The job's log says why.}

  - interval: 1m
    input_series:
      - {series: 'lookonce_files_left{instance="waiting"}', values: 9x30}
      - {series: 'lookonce_devices{instance="waiting"}', values: 0x30}
      - {series: 'lookonce_files_left{instance="stuck"}', values: 9x30}
      - {series: 'lookonce_devices{instance="stuck"}', values: 2x30}
      - {series: 'lookonce_frames_published_total{instance="stuck",source="files"}', values: 0+100x5 500x25}
      - {series: 'lookonce_files_left{instance="busy"}', values: 9x30}
      - {series: 'lookonce_devices{instance="busy"}', values: 2x30}
      - {series: 'lookonce_frames_published_total{instance="busy",source="files"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: LookonceNoDevices, eval_time: 10m}
      - alertname: LookonceNoDevices
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: waiting}
            exp_annotations: {summary: The job has no GPU or CPU node to work on. Look for pending pods.}
      - {alertname: LookonceFilesStalled, eval_time: 12m}
      - alertname: LookonceFilesStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations: {summary: "Files are left, but none of their frames is stored. Redis may be full."}

  - interval: 1m
    input_series:
      - {series: 'lookonce_gpu_memory_used_bytes{gpu="a"}', values: 50x9 98x20}
      - {series: 'lookonce_gpu_memory_total_bytes{gpu="a"}', values: 100x30}
    alert_rule_test:
      - {alertname: LookonceGpuMemoryFull, eval_time: 15m}
      - alertname: LookonceGpuMemoryFull
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, gpu: a}
            exp_annotations: {summary: GPU a has under 5% of its memory left.}
