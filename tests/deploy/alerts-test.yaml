# For `promtool test rules`.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: an election is no alert, and a lost majority is
    interval: 1m
    input_series:
      - {series: 'berth_raft_is_leader{job="berth", instance="a"}', values: 1x4 0 1x4 0x5}
      - {series: 'berth_raft_is_leader{job="berth", instance="b"}', values: 0x16}
      - {series: 'up{job="berth", instance="a"}', values: 1x16}
      - {series: 'up{job="berth", instance="c"}', values: 0x16}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 6m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="BerthNoLeader"}', value: 1}]
  - name: so is the silence of all controllers
    interval: 1m
    input_series:
      - {series: 'up{job="berth", instance="a"}', values: 0x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="BerthNoLeader"}', value: 1}]
