# They fit both `mefpub run` and the text file of `mefpub publish`. docs/guide/on-call.md says what to do.
# With [engines], each alert has the label `engine`.
groups:
  - name: mefpub
    rules:
      - alert: MefpubNotPublishing
        expr: absent(mefpub_last_success_timestamp_seconds)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No instance of mefpub is publishing, or none is scraped.
      - alert: MefpubEngineNotActive
        # Two instances that each own some of its targets are both called standbys.
        expr: >-
          count by (engine) (mefpub_task_failing)
          unless count by (engine) (mefpub_active == 1 or mefpub_last_success_timestamp_seconds)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No instance is the active one for {{ or $labels.engine "the engine" }}. The status page gives the cause.
      - alert: MefpubEngineSilent
        # Only where spool.expect_every is set.
        expr: time() - mefpub_last_arrival_timestamp_seconds > mefpub_expect_every_seconds
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No MEF has come from {{ or $labels.engine "the engine" }} for {{ $value | humanizeDuration }}. See that it runs.
      - alert: MefpubSpoolUnreadable
        expr: mefpub_spool_readable == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The spool cannot be read. Is it mounted?
      - alert: MefpubNoRecentSuccess
        expr: time() - mefpub_last_success_timestamp_seconds > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No pass on {{ $labels.target }} has finished for 15 minutes. Run mefpub check.
      - alert: MefpubBacklog
        # Add spool.delay to the limit.
        expr: mefpub_oldest_pending_age_seconds > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A MEF has waited {{ $value | humanizeDuration }} for {{ $labels.target }}.
      - alert: MefpubNotGenerating
        expr: mefpub_tree_oldest_age_seconds and mefpub_tree_overdue == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Events have waited {{ $value | humanizeDuration }} in the tree for a MEF. Run mefpub status.
      - alert: MefpubTreeFinding
        expr: mefpub_tree_findings > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Events in the tree wait for an operator. Run mefpub status.
      - alert: MefpubCommitStuck
        expr: mefpub_oldest_commit_age_seconds > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A commit on {{ $labels.target }} has had no outcome for {{ $value | humanizeDuration }}. Run mefpub status.
      - alert: MefpubDoneFileLate
        expr: mefpub_oldest_done_age_seconds > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A MEF on {{ $labels.target }} has had no done file for {{ $value | humanizeDuration }}. Run mefpub status.
      - alert: MefpubTargetFailing
        expr: mefpub_target_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Passes on {{ $labels.target }} fail or hang, or the state's disk is full. Run mefpub status.
      - alert: MefpubFileInDoubt
        expr: mefpub_in_doubt_files > 0
        labels: { severity: critical }
        annotations:
          summary: The consumer of {{ $labels.target }} may or may not have {{ $value }} MEFs. Run mefpub status.
      - alert: MefpubFileStuck
        expr: mefpub_held_files + mefpub_conflict_files + mefpub_damaged_files > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} MEFs for {{ $labels.target }} are held, in conflict or damaged. Run mefpub status."
      - alert: MefpubOtherFinding
        expr: mefpub_other_findings > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} needs an operator. Run mefpub status."
      - alert: MefpubGap
        expr: mefpub_gaps > 0 or mefpub_audit_gaps > 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.target }} lacks GTCs. Run mefpub recover."
      - alert: MefpubOverlap
        expr: mefpub_audit_overlaps > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.target }} has GTCs in more than one MEF. Run mefpub audit."
      - alert: MefpubClockSkew
        # Half of the default max_clock_skew.
        expr: abs(mefpub_clock_skew_seconds) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The clock of {{ $labels.target }} is {{ $value }} s off. Run mefpub check.
      - alert: MefpubTaskFailing
        expr: mefpub_task_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The task "{{ $labels.task }}" keeps failing. The status page and the log give the cause.
      - alert: MefpubReloadFailed
        expr: mefpub_config_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The service refused its new configuration, and would not start with it. Run mefpub run --dry-run.
      - alert: MefpubDiskSpace
        expr: mefpub_disk_used_ratio > mefpub_disk_max_ratio
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The disk of the {{ $labels.disk }} is {{ $value | humanizePercentage }} full. Run mefpub status.
      - alert: MefpubTargetDiskSpace
        expr: mefpub_target_disk_used_ratio > mefpub_target_disk_max_ratio
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The disk of {{ $labels.target }} is {{ $value | humanizePercentage }} full. Run mefpub status.
      - alert: MefpubKeyExpiring
        expr: mefpub_key_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: The key in {{ $labels.file }} expires within 30 days. Have its owner extend or replace it.
      - alert: MefpubKeyExpiringSoon
        expr: mefpub_key_expiry_timestamp_seconds - time() < 3 * 86400
        labels: { severity: critical }
        annotations:
          summary: The key in {{ $labels.file }} has under 3 days left. Nothing is encrypted, signed or sealed with an expired key.
      - alert: MefpubReceiptsOverdue
        expr: mefpub_receipts_overdue > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The consumer of {{ $labels.target }} has not answered for {{ $value }} MEFs. Run mefpub status.
      - alert: MefpubReceiptsDiffer
        expr: mefpub_receipts_rejected + mefpub_receipts_differing > 0
        labels: { severity: critical }
        annotations:
          summary: The consumer of {{ $labels.target }} has rejected {{ $value }} MEFs, or loaded them otherwise than sent. Run mefpub status.
      - alert: MefpubDayUnsealed
        expr: mefpub_unsealed_days > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} days on {{ $labels.target }} have no seal. Run mefpub status."
      - alert: MefpubResendUnfinished
        expr: mefpub_resend_unfinished == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A resend to {{ $labels.target }} has not ended. mefpub status gives the command that finishes it.
