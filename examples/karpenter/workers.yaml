# Karpenter starts nodes from a nodekiln AMI, and the KilnPool takes them by their role.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: workers
spec:
  # With this family, Karpenter writes nodeadm's NodeConfig, which the agent reads.
  amiFamily: AL2023
  amiSelectorTerms:
    - id: ami-0123456789abcdef0
  # It needs an access entry of type EC2_LINUX.
  role: workers
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: prod}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: prod}
  blockDeviceMappings:
    - deviceName: /dev/xvda
      ebs: {volumeSize: 64Gi, volumeType: gp3, encrypted: true}
  # Optional: settings that nodeadm's NodeConfig has no field for.
  userData: |
    apiVersion: nodekiln.dev/v1
    kind: NodeConfig
    sysctls:
      net.core.somaxconn: "8192"
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: workers
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: workers}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
      # Pods wait until the node runs the pool's pins. Leave this out if you run no controller.
      startupTaints:
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/nodekiln, effect: NoSchedule}
---
apiVersion: nodekiln.dev/v1
kind: KilnPool
metadata:
  name: workers
spec:
  members:
    aws: [{account: "111122223333", role: workers}]
