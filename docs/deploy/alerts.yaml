# They fit both `mefpub run` and the text file of `mefpub publish`. docs/guide/on-call.md says what to do.
groups:
  - name: mefpub
    rules:
      - alert: MefpubNotPublishing
        # With several engines, repeat this rule with a label that selects each.
        expr: absent(mefpub_last_success_timestamp_seconds)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No instance of mefpub is publishing, or none is scraped.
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
        # Add generate.max_age to the limit.
        expr: mefpub_tree_oldest_age_seconds > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: An event file has waited {{ $value | humanizeDuration }} for a MEF. Run mefpub status.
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
        expr: >-
          mefpub_findings
          > mefpub_in_doubt_files + mefpub_held_files + mefpub_conflict_files + mefpub_damaged_files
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
          summary: The task "{{ $labels.task }}" keeps failing. /healthz and the log give the cause.
