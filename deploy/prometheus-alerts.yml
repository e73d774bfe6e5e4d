# Alert rules for Uniform. Add this file to rule_files, and name the scrape job "uniform".
#
# Uniform decides what is wrong, as SHOW ALERTS does, and gives each series its severity label.
# These rules only say how long a fault must last before someone is told.
groups:
  - name: uniform
    rules:
      - alert: UniformDown
        expr: up{job="uniform"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is not answering."

      - alert: UniformNoLeader
        expr: uniform_alert{alert="no_leader"}
        for: 15s
        annotations:
          summary: "No node leads the cluster, so nothing is served."

      - alert: UniformJournalStalled
        expr: uniform_alert{alert="journal_stalled"}
        for: 15s
        annotations:
          summary: "Commits are not finishing, so replies are held back."

      - alert: UniformJournalRefusing
        expr: uniform_alert{alert="journal_refusing"}
        annotations:
          summary: "The disk or etcd is full or failing, so pushes are refused."

      - alert: UniformOutOfMemory
        expr: uniform_alert{alert="out_of_memory"}
        annotations:
          summary: "--max-memory is reached, so pushes are refused."

      - alert: UniformWorkerStuck
        expr: uniform_alert{alert="worker_stuck"}
        for: 2m
        annotations:
          summary: "Worker {{ $labels.name }} is delivering nothing."

      - alert: UniformMissingSecret
        expr: uniform_alert{alert="missing_secret"}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} lacks a secret."

      - alert: UniformTableFull
        expr: uniform_alert{alert="table_full"}
        for: 1m
        annotations:
          summary: "Table {{ $labels.name }} is full, so pushes are refused."

      - alert: UniformBufferFull
        expr: uniform_alert{alert="buffer_full"}
        for: 1m
        annotations:
          summary: "The front buffer of table {{ $labels.name }} is full, so pushes are refused."

      - alert: UniformDeadLettersStuck
        expr: uniform_alert{alert="dead_letters_stuck"}
        for: 1m
        annotations:
          summary: "Rows of table {{ $labels.name }} cannot move to its dead-letter table."

      - alert: UniformOffline
        expr: uniform_alert{alert="offline"}
        for: 15m
        annotations:
          summary: "A proc has taken the {{ $labels.kind }} {{ $labels.name }} offline."

      - alert: UniformJournalLow
        expr: uniform_alert{alert="journal_low"}
        for: 5m
        annotations:
          summary: "The disk or etcd is nearly full."

      - alert: UniformMemoryLow
        expr: uniform_alert{alert="memory_low"}
        for: 5m
        annotations:
          summary: "--max-memory is nearly reached."

      - alert: UniformNoStandby
        expr: uniform_alert{alert="no_standby"}
        for: 5m
        annotations:
          summary: "No node could take over from the leader."

      - alert: UniformNodeUnreachable
        expr: uniform_alert{alert="node_unreachable"}
        for: 1m
        annotations:
          summary: "Node {{ $labels.name }} has stopped reporting."

      - alert: UniformNodeLagging
        expr: uniform_alert{alert="node_lagging"}
        for: 1m
        annotations:
          summary: "Node {{ $labels.name }} is behind the leader."

      - alert: UniformProcFailing
        expr: uniform_alert{alert="proc_failing"}
        for: 2m
        annotations:
          summary: "Proc {{ $labels.name }} is failing."

      - alert: UniformWritesRefused
        expr: uniform_alert{alert="writes_refused"}
        for: 2m
        annotations:
          summary: "Table {{ $labels.name }} is refusing pushes."

      - alert: UniformBacklogUnread
        expr: uniform_alert{alert="backlog_unread"}
        annotations:
          summary: "Nothing is taking the rows of table {{ $labels.name }}."

      - alert: UniformDeadLetters
        expr: uniform_alert{alert="dead_letters"}
        for: 5m
        annotations:
          summary: "Table {{ $labels.name }} holds dead letters."
