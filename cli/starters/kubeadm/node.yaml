# How a node joins. Turn it into user data with: nodekiln userdata node.yaml --format cloud-init
apiVersion: nodekiln.dev/v1
kind: NodeConfig

# Replace all three with what `nodekiln token create --pool workers` prints.
cluster:
  server: https://api.cluster.example:6443
  token: abcdef.0123456789abcdef
  caHash: sha256:0000000000000000000000000000000000000000000000000000000000000000

# Remove this to join with a token from `kubeadm token create`, and no controller.
pool: workers

labels: {}                # those that a kubelet may set; roles belong in the pool
taints: []                # such as dedicated=batch:NoSchedule

# nodeIPs: [ipv4, ipv6]   # for a dual-stack cluster
# proxy: {https: http://proxy.example:3128, noProxy: [.corp.example]}
# metrics: {listen: ":10472"}

routerAdvertisements:
  policy: uplink          # heard on uplinks only; or deny, or unmanaged

kubelet:                  # any KubeletConfiguration field
  maxPods: 110

containerd:
  mirrors: {}             # such as docker.io: [https://mirror.example]
