# What a node does beside kubeadm. With no wish of your own, you need none of this.
# To use it, list it among the KubeadmConfig's `files` as /etc/nodekiln/node.yaml.
apiVersion: nodekiln.dev/v1
kind: NodeConfig

cluster:
  from: kubeadm           # the node's name, taints and addresses are in kubeadm's own configuration

routerAdvertisements:
  policy: uplink          # heard on uplinks only; or deny, or unmanaged

kubelet: {}               # any KubeletConfiguration field; it wins over the cluster's

containerd:
  mirrors: {}             # such as docker.io: [https://mirror.example]
