kind: Image
apiVersion: nodekiln.dev/v1
name: lab
distro: debian
release: "13"
platforms:
  - qemu
archs:
  - amd64
components:
  cni:
    version: 1.1.1
    url: parts/bookworm/cni.tgz
  containerd:
    version: 2.3.6
    url: parts/unpatched/containerd.tar.gz
  kubelet:
    version: 1.34.3
    url: parts/kubernetes/kubelet
  runc:
    version: 1.1.5
    url: parts/bookworm/runc
sandboxImage: parts/pause.tar
images:
  - parts/workload.tar
  - parts/controller.tar
packages:
  - socat
files:
  - path: /etc/cni/net.d/10-lab.conflist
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
    mode: "0600"
trustedKeys:
  - |-
    -----BEGIN PUBLIC KEY-----
    MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEMDvAQtLXuLWlkdRpN+P/auKA3gHd
    hQff+7ZovKHZdoLPgRQaBE81ESSTmzm4XF5+7mEunTHduadGiR6pDoSNDw==
    -----END PUBLIC KEY-----
