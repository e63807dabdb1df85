# Prometheus alert rules for `berth serve`, `berth node` and `berth controller`.
groups:
- name: berth
  rules:
  - alert: BerthVolumeNearlyFull
    expr: berth_volume_available_bytes / (berth_volume_available_bytes + berth_volume_used_bytes) < 0.1 or berth_volume_inodes_used / berth_volume_inodes > 0.9
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Volume {{ $labels.volume }} on {{ $labels.instance }} is over 90% full. Raise its claim's request.
  - alert: BerthVolumeFault
    expr: berth_volume_fault == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Volume {{ $labels.volume }} on {{ $labels.instance }} has the fault {{ $labels.reason }}. `berth describe volume` says what to do.
  - alert: BerthPoolNearlyFull
    expr: berth_pool_free_bytes / berth_pool_size_bytes < 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.pool }} on {{ $labels.instance }} has under 10% free. Thin and quota volumes fail when it is full.
  - alert: BerthHeldSpaceTaken
    expr: berth_pool_shortfall_bytes > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Something else has filled pool {{ $labels.pool }} on {{ $labels.instance }}, so volumes with snapshots or clones can get I/O errors. Free some space, or delete snapshots.
  - alert: BerthSnapshotScheduleFailing
    expr: berth_snapshot_schedule_failing == 1
    labels: {severity: warning}
    annotations:
      summary: Schedule {{ $labels.schedule }} could not take a snapshot of {{ $labels.volume }} on {{ $labels.instance }}. `berth snapshot schedule` says why.
  - alert: BerthBackupFailing
    expr: berth_backup_schedule_failing == 1
    labels: {severity: warning}
    annotations:
      summary: Schedule {{ $labels.schedule }} could not back up {{ $labels.volume }} on {{ $labels.instance }}. `berth backup schedule` says why.
  - alert: BerthBackupLate
    expr: berth_backup_schedule_late == 1
    labels: {severity: critical}
    annotations:
      summary: Schedule {{ $labels.schedule }} is late with a backup of {{ $labels.volume }} on {{ $labels.instance }}. `berth backup schedule` shows its last good one.
  - alert: BerthPoolMissing
    expr: berth_pool_up == 0 and berth_pool_given_bytes > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The disk of pool {{ $labels.pool }} is not mounted on {{ $labels.instance }}.
  - alert: BerthOperationStuck
    expr: berth_volume_waiting == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Volume {{ $labels.volume }} on {{ $labels.instance }} has waited for 15 minutes. `berth describe volume` says for what.
  - alert: BerthAttachmentStuck
    expr: berth_attachments_waiting > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Pods have waited for an attachment for 15 minutes. `kubectl berth why` says for what.
  - alert: BerthMoveStuck
    expr: berth_moves_waiting > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A move between nodes has been held up for 15 minutes. `kubectl get volumemoves -A` says by what.
