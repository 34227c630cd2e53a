# The image that `make demo` and the lab's tests build. The lab puts parts/ beside
# a copy of this file, so it needs neither a registry nor the official releases.
apiVersion: nodekiln.dev/v1
kind: Image
name: lab
distro: debian
release: "13"
platforms: [qemu]
archs: [amd64]
components:
  containerd: {version: 2.3.7, url: parts/containerd/containerd.tar.gz}
  runc: {version: 1.1.5, url: parts/bookworm/runc}
  cni: {version: 1.1.1, url: parts/bookworm/cni.tgz}
  kubelet: {version: 1.34.3, url: parts/kubernetes/kubelet}
sandboxImage: parts/pause.tar
images: [parts/workload.tar, parts/controller.tar]
packages: [socat]
files:
  # A network for the pods of one node. A real cluster's CNI brings its own file.
  - path: /etc/cni/net.d/10-lab.conflist
    mode: "0600"
    content: |
      {
        "cniVersion": "1.0.0",
        "name": "lab",
        "plugins": [{
          "type": "bridge",
          "bridge": "cni0",
          "isGateway": true,
          "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}
        }]
      }
