# What a node's disk holds. Build it with: nodekiln build image.yaml --out out
apiVersion: nodekiln.dev/v1
kind: Image
name: worker
distro: debian
release: "13"             # or "12"
platforms: [qemu]
archs: [amd64]

# A version alone means the official release. Add `url:` for a mirror or a local file.
components:
  containerd: {version: 2.3.7}
  runc: {version: 1.4.1}
  cni: {version: 1.9.1}
  kubelet: {version: 1.34.3}   # no newer than your API server

# References, or paths of image archives. All are imported at boot and pinned.
sandboxImage: registry.k8s.io/pause:3.10.1
images: []

packages: []              # beside the base, such as nfs-common
files:
  - path: /etc/motd
    content: "Built by nodekiln\n"
    mode: "0644"
