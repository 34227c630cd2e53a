# Prometheus rules for rollouts. Only the leading controller exports these metrics, so scrape every replica.
groups:
  - name: nodekiln
    rules:
      - alert: NodekilnRolloutHalted
        expr: max by (pool) (nodekiln_rollout_phase{phase="Halted"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The rollout of {{ $labels.pool }} has halted. Run: nodekiln rollout status {{ $labels.pool }}"
      - alert: NodekilnRolloutStalled
        expr: max by (pool, reason) (nodekiln_rollout_stalled) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} holds up {{ $labels.pool }}. Run: nodekiln rollout status {{ $labels.pool }}"
      - alert: NodekilnRolloutAwaitsPromotion
        expr: max by (pool) (nodekiln_rollout_phase{phase="AwaitingPromotion"}) == 1
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "The canaries of {{ $labels.pool }} have waited for a day. Run: nodekiln rollout promote {{ $labels.pool }}"
      - alert: NodekilnPoolNotPatched
        expr: max by (pool) (nodekiln_pool_patched) == 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "Nodes or pods of {{ $labels.pool }} have not run its pins for a day."
      - alert: NodekilnNodesStuckStarting
        expr: max by (pool) (nodekiln_rollout_nodes{state="Starting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} has had nodes behind the startup taint for 30 minutes."
      - alert: NodekilnControllerAbsent
        expr: absent(nodekiln_pool_patched)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No controller leads, or there is no valid pool. No node can join one.
