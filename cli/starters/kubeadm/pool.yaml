# A group of nodes. Apply it after the controller:
#   nodekiln manifests | kubectl apply -f -
#   kubectl apply -f pool.yaml
apiVersion: nodekiln.dev/v1
kind: KilnPool
metadata:
  name: workers
spec:
  # Without members, the pool's token alone admits a node. On a cloud, list them:
  # members:
  #   aws: [{account: "111122223333", role: workers}]
  # The controller sets these, so they may be roles. They win over a NodeConfig's.
  labels:
    node-role.kubernetes.io/worker: ""
  taints: []              # such as {key: tier, value: batch, effect: NoSchedule}
  # A pin here is rolled out in place. `nodekiln rollout start workers --runc 1.4.1` writes one.
  components: {}
  rollout:
    canary: 1             # of each distro and architecture
    soak: 5m
    maxUnavailable: 10%
