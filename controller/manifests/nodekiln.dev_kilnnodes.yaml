---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: kilnnodes.nodekiln.dev
spec:
  group: nodekiln.dev
  names:
    categories:
    - nodekiln
    kind: KilnNode
    listKind: KilnNodeList
    plural: kilnnodes
    singular: kilnnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.running.containerd.version
      name: Containerd
      type: string
    - jsonPath: .status.running.runc.version
      name: Runc
      type: string
    - jsonPath: .status.running.kubelet.version
      name: Kubelet
      type: string
    - jsonPath: .status.guard.state
      name: Guard
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.image.name
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.image.build
      name: Build
      priority: 1
      type: string
    - jsonPath: .status.running.agent.version
      name: Agent
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          KilnNode binds a Node's name to an identity and a pool. The controller
          writes its spec, and the node's agent its status.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: KilnNodeSpec is the controller's record of a node.
            properties:
              absentSince:
                description: AbsentSince is when the controller saw that the Node
                  was gone.
                format: date-time
                type: string
              adopted:
                description: Adopted is true if a Node was bound that had registered
                  already. It stays as it is until its agent reports.
                type: boolean
              canary:
                description: Canary is true while the node tries a change ahead of
                  the others.
                type: boolean
              deferred:
                description: Deferred is set after a drain that was blocked.
                properties:
                  message:
                    type: string
                  order:
                    type: string
                  until:
                    format: date-time
                    type: string
                required:
                - message
                - order
                - until
                type: object
              enrolled:
                description: Enrolled is true if the controller did that itself, for
                  a member of the pool that EKS or kubeadm had admitted.
                type: boolean
              identity:
                description: Identity is what a node proved when it was admitted.
                properties:
                  admitted:
                    format: date-time
                    type: string
                  instance:
                    description: Instance is the proven cloud machine, if any, by
                      its ARN or its Azure resource id.
                    type: string
                  key:
                    description: Key is the SHA-256 of the public key in the admitted
                      CSR or, for an adopted Node, of its UID.
                    type: string
                  vmId:
                    description: VMID tells Azure machines apart that had the same
                      resource id in turn.
                    type: string
                required:
                - admitted
                - key
                type: object
              order:
                description: Order is what the agent is to do next.
                properties:
                  action:
                    description: Action is what an Order asks for.
                    enum:
                    - Stage
                    - Switch
                    - Reboot
                    type: string
                  allowDowngrade:
                    type: boolean
                  canary:
                    description: Canary has the agent also test exec and the pod network.
                    type: boolean
                  components:
                    additionalProperties:
                      description: Component pins one component.
                      properties:
                        sha256:
                          additionalProperties:
                            type: string
                          description: SHA256 is the digest of the file as downloaded,
                            by architecture. An Image with one architecture may give
                            it bare.
                          type: object
                        signature:
                          additionalProperties:
                            type: string
                          description: Signature is the file's base64 signature by
                            one of the image's `trustedKeys`, by architecture.
                          type: object
                        url:
                          description: URL names a mirror or, in an Image, a local
                            file, shaped like the official one. It may hold `{arch}`.
                          type: string
                        version:
                          description: Version may begin with `v`. Alone, it means
                            the official release, which for containerd is the static
                            one.
                          type: string
                      required:
                      - version
                      type: object
                    type: object
                  config:
                    description: Config is the pool's, if it has one.
                    properties:
                      containerd:
                        description: Containerd is as in a NodeConfig, but holds no
                          password, since every node can read it.
                        properties:
                          config:
                            description: Config is TOML that is added to the rendered
                              config. The keys of containerd 1.7 and those of 2.x
                              each work on both.
                            type: string
                          mirrors:
                            additionalProperties:
                              items:
                                type: string
                              type: array
                            description: Mirrors lists, for a registry or for `_default`,
                              the URLs to try first, in order.
                            type: object
                          runtimes:
                            additionalProperties:
                              description: RuntimeHandler is one extra runtime of
                                containerd.
                              properties:
                                binary:
                                  description: Binary is the program that the runc
                                    shim calls in place of runc.
                                  type: string
                                type:
                                  description: Type is the shim, and defaults to io.containerd.runc.v2.
                                  type: string
                              type: object
                            description: Runtimes are handlers beside runc, for RuntimeClasses
                              to name.
                            type: object
                        type: object
                      kubelet:
                        description: Kubelet holds any fields of a KubeletConfiguration
                          but `providerID` and `staticPodURLHeader`.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      modules:
                        description: Modules adds to those of the NodeConfig.
                        items:
                          type: string
                        type: array
                      routerAdvertisements:
                        description: RouterAdvertisements is as in a NodeConfig.
                        properties:
                          policy:
                            description: Policy is `uplink`, `deny` or `unmanaged`.
                              It defaults to `uplink`.
                            type: string
                          uplinks:
                            description: Uplinks names links. Left out, they are found
                              from routes and devices.
                            items:
                              type: string
                            type: array
                        type: object
                      signature:
                        description: Signature is what `nodekiln sign` prints. Nodes
                          whose image has `trustedKeys` need it.
                        type: string
                      sysctls:
                        additionalProperties:
                          description: SysctlValue may be written as a number.
                          x-kubernetes-int-or-string: true
                        description: Sysctls is as in a NodeConfig.
                        type: object
                      trustedCAs:
                        description: TrustedCAs adds to those of the NodeConfig.
                        items:
                          type: string
                        type: array
                    type: object
                  drained:
                    description: Drained lets the agent remove the pods that are left.
                    type: boolean
                  given:
                    description: Given is when the node first got an order with this
                      id.
                    format: date-time
                    type: string
                  id:
                    type: string
                  kernelTrial:
                    description: KernelTrial is how long a new kernel has to bring
                      a healthy node.
                    type: string
                  packages:
                    description: Packages is the pool's pin for this node, if it has
                      one. With AllowDowngrade, it may go below what the node came
                      with.
                    properties:
                      arch:
                        description: Arch is `amd64` or `arm64`.
                        type: string
                      distro:
                        description: Distro is `debian` or `ubuntu`.
                        type: string
                      release:
                        description: Release is the distro's, as in an Image.
                        type: string
                      sha256:
                        description: SHA256 names the KilnPackageSet that lists each
                          package with its digest.
                        type: string
                      signature:
                        description: Signature signs that list, in base64. Nodes whose
                          image has `trustedKeys` need it.
                        type: string
                    required:
                    - arch
                    - distro
                    - release
                    - sha256
                    type: object
                  retryFor:
                    description: RetryFor is how long the agent retries passing errors.
                    type: string
                required:
                - action
                - id
                type: object
              owned:
                description: Owned lists what the controller put on the Node. It touches
                  nothing else there.
                properties:
                  cordon:
                    type: boolean
                  labels:
                    description: Labels holds keys.
                    items:
                      type: string
                    type: array
                  scaleDown:
                    description: ScaleDown is stored by release 0.1.0 alone. An annotation
                      of the Node says the same.
                    type: boolean
                  taints:
                    description: Taints holds key:Effect pairs.
                    items:
                      type: string
                    type: array
                type: object
              pool:
                type: string
              rebooted:
                description: Rebooted is the request that the node was last rebooted
                  for.
                type: string
              recycled:
                description: Recycled is the request that the node's pods were last
                  replaced for.
                type: string
              registeredTaints:
                description: RegisteredTaints came from the NodeConfig. They give
                  way to a pool's taint of the same key.
                items:
                  description: Taint is a Node's taint. A NodeConfig may write it
                    as key=value:Effect.
                  properties:
                    effect:
                      description: Effect is `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: Key is the taint's key.
                      maxLength: 317
                      type: string
                    value:
                      description: Value may be empty.
                      maxLength: 63
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              released:
                description: Released is true while `nodekiln release` is at work.
                  The controller then leaves the node alone.
                type: boolean
              switched:
                description: Switched is the revision that a rollout last brought
                  the node to.
                type: string
              update:
                description: Update is set while the node holds one of its pool's
                  maxUnavailable slots.
                properties:
                  begun:
                    description: Begun is true once the operation has changed the
                      node.
                    type: boolean
                  cordon:
                    description: Cordon asks for a cordon. Owned says whether the
                      one on the Node is ours.
                    type: boolean
                  node:
                    description: Node is the UID of the Node. The slot ends with it.
                    type: string
                  order:
                    description: Order is the id that the slot was given for.
                    type: string
                  reboot:
                    description: Reboot is the request that the slot was given for,
                      if it is one for a reboot.
                    type: string
                  reboots:
                    description: Reboots is true for a switch that takes a reboot.
                    type: boolean
                  recycle:
                    description: Recycle is the same, for a recycle.
                    type: string
                  retire:
                    description: Retire is the same, for a node that is to be replaced.
                    type: string
                  since:
                    format: date-time
                    type: string
                  step:
                    description: Step is Preparing, Draining, Switching, Recycling,
                      Rebooting, Retiring, Checking or Settling.
                    type: string
                  until:
                    description: 'Until is how long the step waits at least: a drain
                      for pods that are ending, and Settling for harm to show.'
                    format: date-time
                    type: string
                  wasReady:
                    description: WasReady is true if the Node must be Ready again.
                    type: boolean
                  workloads:
                    description: Workloads lose pods to this update. The slot is held
                      until they have them back.
                    items:
                      description: 'Workload is what brings an evicted pod back: a
                        Deployment, ReplicaSet, StatefulSet or DaemonSet, or an operator''s
                        object.'
                      properties:
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        ready:
                          description: Ready is how many of its pods were ready before
                            the eviction.
                          format: int32
                          type: integer
                        uid:
                          description: UID is set for an operator's object, which
                            is known only by the pods that it owns.
                          type: string
                      required:
                      - kind
                      - name
                      - namespace
                      - ready
                      type: object
                    type: array
                required:
                - node
                - order
                - since
                - step
                type: object
              watched:
                description: Watched is set during an update, and during a canary's
                  soak.
                properties:
                  uids:
                    items:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                    type: array
                required:
                - uids
                type: object
            required:
            - identity
            - pool
            type: object
          status:
            description: KilnNodeStatus is an agent's report. It is not trusted, and
              every field is bounded.
            properties:
              baked:
                additionalProperties:
                  description: Release is one component as installed.
                  properties:
                    sha256:
                      maxLength: 64
                      type: string
                    version:
                      maxLength: 128
                      type: string
                  required:
                  - version
                  type: object
                description: Baked is the set that the boot image came with.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: a component's name is too long
                  rule: self.all(k, size(k) <= 63)
              bootID:
                description: BootID names the boot that this report describes, as
                  the Node's nodeInfo does.
                maxLength: 64
                type: string
              broken:
                description: Broken says why no container starts, after a rollback
                  that failed.
                maxLength: 1024
                type: string
              capabilities:
                description: Capabilities lists what the agent can do.
                items:
                  description: Capability is something that an agent can do.
                  maxLength: 63
                  type: string
                maxItems: 32
                type: array
              config:
                description: ConfigStatus is what a node says of its config.
                properties:
                  adopted:
                    description: Adopted is true if the settings of the kubelet and
                      containerd are another tool's.
                    type: boolean
                  id:
                    description: ID names the pool's config that the node has, if
                      it has one.
                    maxLength: 64
                    type: string
                  kubelet:
                    description: Kubelet holds, in JSON, those of the node's own kubelet
                      settings that can need a drain. A plan estimates a cost from
                      them.
                    maxLength: 4096
                    type: string
                  unapplied:
                    description: Unapplied says why the node still has its last good
                      config, and not that of its NodeConfig file.
                    maxLength: 1024
                    type: string
                type: object
              foreignPlugins:
                description: ForeignPlugins names the CNI plugins of the current set
                  that someone else has replaced.
                items:
                  maxLength: 63
                  type: string
                maxItems: 32
                type: array
              guard:
                description: GuardStatus is the state of the router advertisement
                  guard.
                properties:
                  dropped:
                    description: Dropped counts the packets that the filter has dropped.
                      After the first, it may lag by ten minutes.
                    format: int64
                    type: integer
                  policy:
                    description: GuardPolicy says which links may hear router advertisements.
                    maxLength: 63
                    type: string
                  state:
                    description: GuardState says whether the guard's filter is in
                      the kernel.
                    maxLength: 63
                    type: string
                  uplinks:
                    items:
                      maxLength: 15
                      type: string
                    maxItems: 64
                    type: array
                type: object
              image:
                description: BootImage names the disk that a node started from.
                properties:
                  arch:
                    description: Arch is a processor architecture.
                    maxLength: 63
                    type: string
                  build:
                    description: Build is the id of the build. A stock image, an adopted
                      node and a disk of 0.1.0 have none.
                    maxLength: 63
                    type: string
                  distro:
                    description: Distro is the operating system of a node.
                    maxLength: 63
                    type: string
                  name:
                    maxLength: 63
                    type: string
                  release:
                    maxLength: 63
                    type: string
                type: object
              installed:
                additionalProperties:
                  description: Release is one component as installed.
                  properties:
                    sha256:
                      maxLength: 64
                      type: string
                    version:
                      maxLength: 128
                      type: string
                  required:
                  - version
                  type: object
                description: Installed is the current set, whether or not it runs.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: a component's name is too long
                  rule: self.all(k, size(k) <= 63)
              kernel:
                description: Kernel is the release of the one that runs.
                maxLength: 64
                type: string
              labels:
                additionalProperties:
                  type: string
                description: Labels are those of the NodeConfig, and the cloud's zone,
                  region and machine type.
                maxProperties: 128
                type: object
              mtu:
                description: MTU is that of the link with the default route.
                format: int32
                type: integer
              oldShims:
                description: OldShims is set while pods run on the shim of an earlier
                  containerd, or on one from before an adoption.
                properties:
                  count:
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  oldest:
                    description: Oldest is the lowest version among their shims.
                    maxLength: 128
                    type: string
                  pods:
                    description: Pods holds the UIDs of the first 256.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 256
                    type: array
                  runc:
                    description: Runc is the version that pods from before an adoption
                      still call, if there are any.
                    maxLength: 128
                    type: string
                  runtimes:
                    description: Runtimes names those of which some of the pods still
                      run an earlier release.
                    items:
                      description: ComponentName names one part of a node's set.
                      maxLength: 63
                      type: string
                    maxItems: 8
                    type: array
                required:
                - count
                type: object
              packages:
                description: PackageStatus is what a node says of its operating system.
                properties:
                  ahead:
                    format: int32
                    type: integer
                  behind:
                    description: Behind counts what has fallen below that set since,
                      the running kernel included. Ahead counts the packages that
                      are above it.
                    format: int32
                    type: integer
                  bootLoaderBehind:
                    description: BootLoaderBehind is true if the set has a later shim
                      or GRUB, which no rollout installs.
                    type: boolean
                  inventory:
                    description: Inventory names the KilnInventory of all that is
                      installed. It is empty while the agent cannot tell.
                    maxLength: 64
                    type: string
                  kernelUnpinned:
                    description: KernelUnpinned is true if the set has no kernel that
                      the node would take, as where that runs another flavour.
                    type: boolean
                  pin:
                    description: Pin is the digest of the pool's set that the node
                      has taken, if it has taken one.
                    maxLength: 64
                    type: string
                  stale:
                    description: Stale names the packages of which a process still
                      runs a file that was replaced. It may hold UnknownPackage.
                    items:
                      maxLength: 128
                      type: string
                    maxItems: 64
                    type: array
                  staleUnits:
                    description: StaleUnits names the first few of systemd's units
                      that have such a process.
                    items:
                      maxLength: 128
                      type: string
                    maxItems: 8
                    type: array
                  upload:
                    description: Upload holds that inventory until the controller
                      has stored it.
                    maxLength: 262144
                    type: string
                type: object
              progress:
                description: Progress says how far the agent has come with an order.
                properties:
                  cost:
                    description: Cost is what the order's config and packages take
                      on this node. It is set once the order is staged.
                    maxLength: 63
                    type: string
                  message:
                    maxLength: 1024
                    type: string
                  order:
                    maxLength: 64
                    type: string
                  phase:
                    description: OrderPhase is how far an agent has come with an Order.
                    maxLength: 63
                    type: string
                required:
                - order
                - phase
                type: object
              rebootPending:
                description: RebootPending is true while the distro has an update
                  that waits for a reboot.
                type: boolean
              repairs:
                description: Repairs is set once the agent has put something right.
                properties:
                  count:
                    format: int64
                    type: integer
                  latest:
                    description: Latest ends with the newest.
                    items:
                      description: Repair is one of them.
                      properties:
                        time:
                          format: date-time
                          type: string
                        what:
                          maxLength: 256
                          type: string
                      required:
                      - time
                      - what
                      type: object
                    maxItems: 8
                    type: array
                required:
                - count
                type: object
              restarts:
                description: Restarts counts how often systemd has brought containerd,
                  the kubelet or the agent back.
                format: int32
                type: integer
              running:
                additionalProperties:
                  description: Release is one component as installed.
                  properties:
                    sha256:
                      maxLength: 64
                      type: string
                    version:
                      maxLength: 128
                      type: string
                  required:
                  - version
                  type: object
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: a component's name is too long
                  rule: self.all(k, size(k) <= 63)
              set:
                description: Set is the id of the current set.
                maxLength: 64
                type: string
              taints:
                description: Taints are those of the NodeConfig.
                items:
                  description: Taint is a Node's taint. A NodeConfig may write it
                    as key=value:Effect.
                  properties:
                    effect:
                      description: Effect is `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: Key is the taint's key.
                      maxLength: 317
                      type: string
                    value:
                      description: Value may be empty.
                      maxLength: 63
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 64
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
