groups:
  - name: lookonce
    rules:
      # A batch job ends by itself, so scrape it under another job name.
      - alert: LookonceDown
        expr: up{job="lookonce"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: LookonceNothingStored
        expr: |
          sum without (source) (rate(lookonce_frames_decoded_total{source!="files"}[2m])) > 0
          unless sum without (source) (rate(lookonce_frames_published_total[2m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Cameras deliver frames, but none is stored. Redis may be away or full.

      # The counter is born with the first loss, which increase() alone would miss.
      - alert: LookonceEventsLost
        expr: |
          increase(lookonce_group_lost_events_total[10m]) > 0
          or (lookonce_group_lost_events_total unless lookonce_group_lost_events_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: Events were trimmed before group {{ $labels.group }} acknowledged them.

      - alert: LookonceGroupBehind
        expr: lookonce_group_backlog_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is over ten minutes behind.

      - alert: LookonceCameraDown
        expr: lookonce_source_up{source!="files"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Camera {{ $labels.source }} is down. `lookonce job status` has its last error.

      - alert: LookonceCameraFlapping
        expr: changes(lookonce_source_up{source!="files"}[30m]) > 6
        labels: {severity: warning}
        annotations:
          summary: Camera {{ $labels.source }} keeps losing its connection.

      - alert: LookonceFramesDropped
        expr: |
          sum without (reason) (rate(lookonce_frames_dropped_total[5m]))
          / rate(lookonce_frames_decoded_total[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Camera {{ $labels.source }} drops over 5% of its frames. Lower its fps, or add a device.

      - alert: LookonceLatencyHigh
        expr: histogram_quantile(0.95, rate(lookonce_frame_latency_seconds_bucket{source!="files"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of camera {{ $labels.source }}'s frames take more than a second to be stored.

      - alert: LookonceWorkersRestarting
        expr: increase(lookonce_restarts_total[15m]) / clamp_min(lookonce_devices, 1) > 3
        labels: {severity: warning}
        annotations:
          summary: Workers keep failing. The job's log says why.

      - alert: LookonceNoDevices
        expr: lookonce_devices == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The job has no GPU or CPU node to work on. Look for pending pods.

      - alert: LookonceFilesStalled
        expr: |
          lookonce_files_left > 0 and lookonce_devices > 0
          unless ignoring (source) rate(lookonce_frames_published_total{source="files"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Files are left, but none of their frames is stored. Redis may be full.

      - alert: LookonceGpuMemoryFull
        expr: lookonce_gpu_memory_used_bytes / lookonce_gpu_memory_total_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} has under 5% of its memory left.
