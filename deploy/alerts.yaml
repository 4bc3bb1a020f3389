# Prometheus rules. Each cluster's controllers are one scrape job, with "berth" in its name.
groups:
  - name: berth
    rules:
      - alert: BerthNoLeader
        expr: max by (namespace, job) (berth_raft_is_leader) == 0 or max by (namespace, job) (up{job=~".*berth.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controllers have no leader, so commands fail and nothing starts. Running jobs go on.
          description: Bring back a majority of the controllers. If their disks are lost, restore a backup.
      - alert: BerthControllerMissing
        expr: berth_raft_member_responding == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Controller {{ $labels.member }} does not answer the leader."
          description: Start it again. If it is gone for good, run `berth members remove`.
      - alert: BerthControllerLagging
        expr: berth_raft_member_lag_entries > 1000 and berth_raft_member_responding == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Controller {{ $labels.member }} is {{ $value }} entries behind."
          description: Look at its disk and its network.
      - alert: BerthFrequentElections
        expr: max by (namespace, job) (increase(berth_raft_leader_changes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader keeps changing.
          description: Look for starved CPUs, slow disks, packet loss and a wrong clock on the controllers.
      - alert: BerthSlowCommits
        expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(berth_raft_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in a hundred takes {{ $value | humanizeDuration }} or more."
          description: A commit waits for an fsync on a majority of the controllers. Look at their disks.
      - alert: BerthSlowPasses
        expr: histogram_quantile(0.99, sum by (namespace, job, pass, le) (rate(berth_pass_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One {{ $labels.pass }} pass in a hundred takes {{ $value | humanizeDuration }} or more."
          description: Give the leader more CPU, or lower bf_max_job_test.
      - alert: BerthNodesUnavailable
        expr: >-
          max by (namespace, job) (berth_nodes{state=~"down|not_responding"})
          > 0.1 * max by (namespace, job) (berth_nodes{state="in_service"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are down or do not answer, which is over a tenth of those in service."
          description: "`sinfo -R` lists them, and `berth why node NAME` gives the cause."
      - alert: BerthSlowEpilogs
        expr: berth_epilog_longest_running_seconds > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "An epilog has been running for {{ $value | humanizeDuration }}."
          description: A job's resources stay taken until its epilog ends.
      - alert: BerthReservationDegraded
        expr: berth_reservations_degraded > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} reservations have lost nodes that could not be replaced."
          description: "`berth why reservation NAME` says which."
      - alert: BerthCertificateExpiring
        expr: berth_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          description: Renew the controllers' and the agents' certificates. They take up new files without a restart.
      - alert: BerthDiskFilling
        expr: berth_disk_free_bytes < 2 * berth_disk_floor_bytes
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."
          description: Free space or enlarge the disk. A leader refuses new jobs below its floor, and stops on a full disk.
