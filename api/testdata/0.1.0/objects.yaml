apiVersion: v1
items:
- apiVersion: nodekiln.dev/v1
  kind: KilnPool
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"nodekiln.dev/v1","kind":"KilnPool","metadata":{"annotations":{},"name":"web"},"spec":{"labels":{"node-role.kubernetes.io/web":""},"taints":[{"effect":"PreferNoSchedule","key":"tier","value":"web"}]}}
    creationTimestamp: "2026-12-30T06:45:35Z"
    generation: 3
    name: web
    resourceVersion: "531"
    uid: 0878acf8-9f7a-467d-aef4-633fde31bfd2
  spec:
    components:
      runc:
        sha256:
          amd64: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        signature:
          amd64: MEUCIQDMtn4+xEQ/fOqspE7/RJKG2U9UZ8U4KMlQVWVUGsRA6QIgDvksamHUR2BMQDs8kAg2HAQnlwtZLmuEbrxwIfRVVvI=
        url: http://192.0.2.1:44445/9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    labels:
      node-role.kubernetes.io/web: ""
    rollout:
      maxUnavailable: 1
      soak: 2s
    taints:
    - effect: PreferNoSchedule
      key: tier
      value: web
  status:
    conditions:
    - lastTransitionTime: "2026-12-30T06:45:36Z"
      message: the pool's tokens admit nodes
      observedGeneration: 3
      reason: Admitting
      status: "True"
      type: Ready
    - lastTransitionTime: "2026-12-30T06:45:36Z"
      message: every field takes effect
      observedGeneration: 3
      reason: AllInEffect
      status: "False"
      type: Unsupported
    - lastTransitionTime: "2026-12-30T06:46:04Z"
      message: 3 of 3 nodes run the pins
      observedGeneration: 3
      reason: Complete
      status: "False"
      type: Progressing
    - lastTransitionTime: "2026-12-30T06:45:36Z"
      message: no node is held up
      observedGeneration: 3
      reason: NothingInTheWay
      status: "False"
      type: Stalled
    - lastTransitionTime: "2026-12-30T06:46:03Z"
      message: every node and pod runs the pins
      observedGeneration: 3
      reason: AllCurrent
      status: "True"
      type: Patched
    nodes: 3
    readyNodes: 3
    rollout:
      approved:
        components:
          runc:
            sha256:
              amd64: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
            signature:
              amd64: MEUCIQDMtn4+xEQ/fOqspE7/RJKG2U9UZ8U4KMlQVWVUGsRA6QIgDvksamHUR2BMQDs8kAg2HAQnlwtZLmuEbrxwIfRVVvI=
            url: http://192.0.2.1:44445/9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
            version: 1.1.15
      attempt: 2
      nodes:
        Current: 3
      observed: aefdd0e83582
      phase: Complete
      previous: {}
      revision: 7ad156f12127
      trigger: bd9304445213
- apiVersion: nodekiln.dev/v1
  kind: KilnNode
  metadata:
    creationTimestamp: "2026-12-30T06:45:51Z"
    generation: 10
    name: web-1
    resourceVersion: "496"
    uid: 8fcf4f76-85ac-434c-a90f-4d639314373e
  spec:
    identity:
      admitted: "2026-12-30T06:45:50Z"
      key: ba80e35d3627964a70233d10258102237a204949039d828b5c8c62447d47caad
    owned:
      labels:
      - node-role.kubernetes.io/web
      - nodekiln.node-restriction.kubernetes.io/pool
      taints:
      - tier:PreferNoSchedule
    pool: web
    switched: 7ad156f12127
  status:
    baked:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a87d5bcdd630ec420ec56a6c21b70aa6960edcefe1cf4bb181cee290bdd6b98
        version: 1.1.5
    capabilities:
    - Stage
    - Switch
    - Reboot
    - ReplaceAgent
    - Leave
    guard:
      policy: uplink
      state: Active
      uplinks:
      - eth0
    image:
      arch: amd64
      distro: debian
      name: lab
      release: "13"
    installed:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    kernel: 7.3.0-fc-v793
    mtu: 1500
    running:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    set: 951e455820a48799
- apiVersion: nodekiln.dev/v1
  kind: KilnNode
  metadata:
    creationTimestamp: "2026-12-30T06:45:52Z"
    generation: 9
    name: web-2
    resourceVersion: "511"
    uid: ba7c7454-43df-418a-9ee2-f7f6948a0dae
  spec:
    identity:
      admitted: "2026-12-30T06:45:52Z"
      key: cd4c39ed0ab12719834d89dc05c0af69450257988800b8f32798c0babc70bdcb
    owned:
      labels:
      - node-role.kubernetes.io/web
      - nodekiln.node-restriction.kubernetes.io/pool
      taints:
      - tier:PreferNoSchedule
    pool: web
    switched: 7ad156f12127
  status:
    baked:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a87d5bcdd630ec420ec56a6c21b70aa6960edcefe1cf4bb181cee290bdd6b98
        version: 1.1.5
    capabilities:
    - Stage
    - Switch
    - Reboot
    - ReplaceAgent
    - Leave
    guard:
      policy: uplink
      state: Active
      uplinks:
      - eth0
    image:
      arch: amd64
      distro: debian
      name: lab
      release: "13"
    installed:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    kernel: 7.3.0-fc-v793
    mtu: 1500
    running:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    set: 951e455820a48799
- apiVersion: nodekiln.dev/v1
  kind: KilnNode
  metadata:
    creationTimestamp: "2026-12-30T06:45:54Z"
    generation: 9
    name: web-3
    resourceVersion: "530"
    uid: e88f6b26-a59b-4d6c-b266-a5b0c1946ac0
  spec:
    identity:
      admitted: "2026-12-30T06:45:54Z"
      key: a15e548ea4014d58cbefcdd81ac7b169d1910a4f8dfc2880ec1862449f24d3cb
    owned:
      labels:
      - node-role.kubernetes.io/web
      - nodekiln.node-restriction.kubernetes.io/pool
      taints:
      - tier:PreferNoSchedule
    pool: web
    switched: 7ad156f12127
  status:
    baked:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a87d5bcdd630ec420ec56a6c21b70aa6960edcefe1cf4bb181cee290bdd6b98
        version: 1.1.5
    capabilities:
    - Stage
    - Switch
    - Reboot
    - ReplaceAgent
    - Leave
    guard:
      policy: uplink
      state: Active
      uplinks:
      - eth0
    image:
      arch: amd64
      distro: debian
      name: lab
      release: "13"
    installed:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    kernel: 7.3.0-fc-v793
    mtu: 1500
    running:
      agent:
        sha256: 5ea0466932215fd11dae4cd8e65206a8f26faf93fb4157b8e3cb05b258b48f92
        version: 0.1.0
      cni:
        sha256: f82c54c2dd9afd4f2712ad5d3b1e709985e848ac0725f6db134a269ed31a175b
        version: 1.1.1
      containerd:
        sha256: d6aefaf8e1b4b2332c9e7081822baac43b6ea3ce630953d16aec49e1164b31b8
        version: 2.3.6
      kubelet:
        sha256: 2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7
        version: 1.34.3
      runc:
        sha256: 9a5752be85f2007bad50bd60817fee04067626af3b80e01955a88ce8defb3123
        version: 1.1.15
    set: 951e455820a48799
kind: List
metadata:
  resourceVersion: ""
