# What a node's disk holds. Make an AMI of it with:
#   nodekiln build image.yaml --out out
#   nodekiln publish aws out/aws-amd64 --region REGION
apiVersion: nodekiln.dev/v1
kind: Image
name: eks-worker
distro: debian            # or ubuntu, or flatcar
release: "13"
platforms: [aws]
archs: [amd64]            # any of amd64, arm64

# A version alone means the official release. Add `url:` for a mirror or a local file.
components:
  containerd: {version: 2.3.7}
  runc: {version: 1.4.1}
  cni: {version: 1.9.1}
  kubelet: {version: 1.34.3}   # no newer than your cluster

# The add-ons of EKS come from ECR.
credentialProviders:
  ecr-credential-provider: {version: 1.37.0}

sandboxImage: registry.k8s.io/pause:3.10.1
images: []

packages: [mdadm]         # for instances with several local disks; not on flatcar
