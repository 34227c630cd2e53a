# What the disk of each machine holds, those of the control plane too. Build it with: nodekiln build image.yaml --out out
apiVersion: nodekiln.dev/v1
kind: Image
name: machine
distro: debian            # or ubuntu; or flatcar, with `format: ignition` in the KubeadmConfig
release: "13"
platforms: [qemu]         # any of qemu, aws, azure
archs: [amd64]            # any of amd64, arm64

# A version alone means the official release. The kubelet's and kubeadm's must be the Machine's.
components:
  containerd: {version: 2.3.7}
  runc: {version: 1.4.1}
  cni: {version: 1.9.1}
  kubelet: {version: 1.34.3}
  kubeadm: {version: 1.34.3}

sandboxImage: registry.k8s.io/pause:3.10.1
images: []

# On AWS, set cloudInit.insecureSkipSecretsManager in the AWSMachineTemplate.
# On Azure, add waagent here if the machines have VM extensions.
packages: []
