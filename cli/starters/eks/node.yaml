# What a node does beyond nodeadm's NodeConfig. With no wish of your own, you need none of this:
# the AMI boots from the user data that Karpenter or a Terraform module writes for AL2023.
# To use it, put it in that user data as a part of type application/node.eks.aws, or as Karpenter's userData.
apiVersion: nodekiln.dev/v1
kind: NodeConfig

cluster:
  from: nodeadm
  # To do without nodeadm's NodeConfig, write these in place of `from`, and run: nodekiln userdata node.yaml
  # `aws eks describe-cluster --name prod` shows them.
  # server: https://0123.gr7.eu-west-1.eks.amazonaws.com
  # ca: LS0tLS1CRUdJTi…
  # eks: {name: prod, serviceCIDR: 10.100.0.0/16}

# This keeps pods off the node until a pool has taken it, and it runs that pool's pins. It needs the controller.
pool: workers

labels: {}                # those that a kubelet may set; roles belong in the pool
taints: []                # such as dedicated=batch:NoSchedule

# metadataAccess: Pods    # for pods that have no role of their own, and need the node's
