# What a node's disk holds. Build it with: nodekiln build image.yaml --out out
apiVersion: nodekiln.dev/v1
kind: Image
name: worker
distro: debian            # or ubuntu, or flatcar
# debian: "12", "13". ubuntu: "20.04", "22.04", "24.04".
# flatcar: stable, beta, alpha, lts, or one with a version, as in stable/4593.2.5.
release: "13"
platforms: [qemu]         # any of qemu, aws, azure
archs: [amd64]            # any of amd64, arm64

# A version alone means the official release. Add `url:` for a mirror or a local file.
components:
  containerd: {version: 2.3.7}
  runc: {version: 1.4.1}
  cni: {version: 1.9.1}
  kubelet: {version: 1.34.3}   # no newer than your API server

# To pull from ECR or ACR with the machine's own identity:
# credentialProviders:
#   ecr-credential-provider: {version: 1.37.0}

# References, or paths of image archives. All are imported at boot and pinned.
sandboxImage: registry.k8s.io/pause:3.10.1
images: []

packages: []              # beside the base, such as nfs-common; not on flatcar
files:
  - path: /etc/motd
    content: "Built by nodekiln\n"
    mode: "0644"
