---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: kilnpools.nodekiln.dev
spec:
  group: nodekiln.dev
  names:
    categories:
    - nodekiln
    kind: KilnPool
    listKind: KilnPoolList
    plural: kilnpools
    singular: kilnpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.readyNodes
      name: Ready
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.rollout.phase
      name: Rollout
      type: string
    - jsonPath: .status.conditions[?(@.type=="Patched")].status
      name: Patched
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: KilnPool says who may join a group of nodes, and what they carry
          and run.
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
            description: KilnPoolSpec is what an administrator wants of a pool.
            properties:
              components:
                additionalProperties:
                  description: Component pins one component.
                  properties:
                    sha256:
                      additionalProperties:
                        type: string
                      description: SHA256 is the digest of the file as downloaded,
                        by architecture. An Image with one architecture may give it
                        bare.
                      type: object
                    signature:
                      additionalProperties:
                        type: string
                      description: Signature is the file's base64 signature by one
                        of the image's `trustedKeys`, by architecture.
                      type: object
                    url:
                      description: URL names a mirror or, in an Image, a local file,
                        shaped like the official one. It may hold `{arch}`.
                      type: string
                    version:
                      description: Version may begin with `v`. Alone, it means the
                        official release, which for containerd is the static one.
                      type: string
                  required:
                  - version
                  type: object
                description: Components pins what the nodes run. One that is left
                  out stays as the image has it.
                type: object
              config:
                description: Config holds settings that win over each node's NodeConfig.
                  It is rolled out as a pin is.
                properties:
                  containerd:
                    description: Containerd is as in a NodeConfig, but holds no password,
                      since every node can read it.
                    properties:
                      config:
                        description: Config is TOML that is added to the rendered
                          config. The keys of containerd 1.7 and those of 2.x each
                          work on both.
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
                          description: RuntimeHandler is one extra runtime of containerd.
                          properties:
                            binary:
                              description: Binary is the program that the runc shim
                                calls in place of runc.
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
                        description: Policy is `uplink`, `deny` or `unmanaged`. It
                          defaults to `uplink`.
                        type: string
                      uplinks:
                        description: Uplinks names links. Left out, they are found
                          from routes and devices.
                        items:
                          type: string
                        type: array
                    type: object
                  signature:
                    description: Signature is what `nodekiln sign` prints. Nodes whose
                      image has `trustedKeys` need it.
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
              labels:
                additionalProperties:
                  type: string
                description: Labels holds up to 128 labels. They may be roles, and
                  other keys that no kubelet can set.
                maxProperties: 128
                type: object
              members:
                description: |-
                  Members lists the machines that may join. Without it, the pool's token alone admits a node. The pool also takes each member
                  that EKS or kubeadm has admitted.
                properties:
                  aws:
                    description: AWS lists roles or Auto Scaling groups. Every instance
                      of one is a member.
                    items:
                      description: AWSMember matches the instances that run under
                        one role, in one group, or both.
                      properties:
                        account:
                          description: Account is the id of twelve digits.
                          type: string
                        group:
                          description: Group is the name of an Auto Scaling group.
                          type: string
                        role:
                          description: Role is the role's name.
                          type: string
                      required:
                      - account
                      type: object
                    type: array
                  azure:
                    description: Azure lists resource groups or scale sets. Every
                      machine in one is a member.
                    items:
                      description: AzureMember matches the machines of a resource
                        group, or of one scale set in it.
                      properties:
                        resourceGroup:
                          description: ResourceGroup is the group of the machines.
                          type: string
                        scaleSet:
                          description: ScaleSet narrows the member to one scale set
                            in that group.
                          type: string
                        subscription:
                          description: Subscription is the subscription's id.
                          type: string
                      required:
                      - resourceGroup
                      - subscription
                      type: object
                    type: array
                  nodeLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      NodeLabels makes a member of each Node that EKS or kubeadm has admitted, and that has all of these labels. They must be under
                      `node-restriction.kubernetes.io` or `node-role.kubernetes.io`.
                    maxProperties: 128
                    type: object
                type: object
              packages:
                description: Packages pins the operating system's, for each distro,
                  release and architecture. `nodekiln rollout start --lock` writes
                  it.
                items:
                  description: PackagePin pins the packages of a pool's nodes that
                    have one distro, release and architecture.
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
                maxItems: 16
                type: array
              rollout:
                description: Rollout bounds how a changed pin or config reaches the
                  nodes.
                properties:
                  allowDowngrade:
                    description: AllowDowngrade lets a pin take a node below the version
                      of its image, or of a package that it came with.
                    type: boolean
                  canary:
                    description: Canary is how many nodes of each distro and architecture
                      go first. It defaults to 1. With 0 there is no canary and no
                      soak.
                    format: int32
                    minimum: 0
                    type: integer
                  drain:
                    description: |-
                      Drain is `Auto`, `Always` or `Never`. It defaults to `Auto`, which drains for a reboot, for a minor release of containerd
                      or the kubelet, and for a config that needs it.
                    enum:
                    - Auto
                    - Always
                    - Never
                    type: string
                  drainTimeout:
                    description: |-
                      DrainTimeout is how long a drain may take, and how long a blocked node then waits. A retired node and its replacement each
                      get twice that. It defaults to 10m.
                      A pod that is within its grace period is waited for beyond it.
                    type: string
                  emptyDir:
                    description: EmptyDir defaults to `Block`, with which a pod that
                      has an emptyDir on disk blocks a drain. With `Delete`, its data
                      is lost.
                    enum:
                    - Block
                    - Delete
                    type: string
                  maxFailures:
                    description: MaxFailures is the number of failed nodes at which
                      the rollout halts. It defaults to 1, and 0 counts as 1.
                    format: int32
                    minimum: 0
                    type: integer
                  maxUnavailable:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      MaxUnavailable is how many nodes update at once. Before a drain or a reboot, nodes that are down count too. It defaults to
                      10%. A percentage rounds down, to at least one.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write 1 or more, or a percentage
                      rule: type(self) != int || self >= 1 && self <= 2147483647
                  promote:
                    description: |-
                      Promote is `Auto` or `Manual`, and defaults to `Auto`. With `Manual`, the other nodes wait after the soak for `nodekiln
                      rollout promote`, in a reboot or a recycle too.
                    enum:
                    - Auto
                    - Manual
                    type: string
                  rebootTimeout:
                    description: |-
                      RebootTimeout is how long a node may take to answer after a reboot, and then to be healthy, before the rollout halts. It
                      defaults to 15m.
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration of 1s or more
                      rule: duration(self) >= duration('1s')
                  retryFor:
                    description: |-
                      RetryFor is how long a node retries a passing error, such as a full disk or a failed download, before that counts as a
                      failure. It defaults to 12h.
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration such as 5m
                      rule: duration(self) >= duration('0s')
                  soak:
                    description: Soak is how long the canaries must stay healthy.
                      It defaults to 5m.
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration such as 5m
                      rule: duration(self) >= duration('0s')
                  windows:
                    description: Windows limits when a node may start its update.
                      A node that has begun finishes. Left out, any time will do.
                    items:
                      description: Window is a weekly maintenance window.
                      properties:
                        days:
                          description: Days holds `Mon` to `Sun`, and defaults to
                            all.
                          items:
                            type: string
                          type: array
                        duration:
                          description: Duration is how long the window stays open.
                          type: string
                        start:
                          description: Start is a time of day, as HH:MM.
                          type: string
                        timeZone:
                          description: TimeZone is an IANA name, and defaults to UTC.
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 32
                    type: array
                type: object
              taints:
                description: Taints holds up to 64 taints, which the controller keeps
                  on each Node.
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
          status:
            description: KilnPoolStatus is what the controller sees of a pool.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              newLabels:
                description: NewLabels lists those that are on their way to the Nodes
                  of a large pool.
                items:
                  description: NewLabel counts as the controller's on each Node that
                    was in the pool before Since, until each KilnNode says so.
                  properties:
                    key:
                      type: string
                    since:
                      format: date-time
                      type: string
                    value:
                      type: string
                    withdrawn:
                      description: Withdrawn is when the pool stopped asking for it.
                      format: date-time
                      type: string
                  required:
                  - key
                  - since
                  - value
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - key
                x-kubernetes-list-type: map
              nodes:
                description: Nodes counts the pool's registered Nodes.
                format: int32
                type: integer
              readyNodes:
                format: int32
                type: integer
              rollout:
                description: RolloutStatus is where a pool's rollout stands. With
                  the KilnNodes, it is all that a controller needs to resume.
                properties:
                  approved:
                    description: Approved is what new nodes get.
                    properties:
                      components:
                        additionalProperties:
                          description: Component pins one component.
                          properties:
                            sha256:
                              additionalProperties:
                                type: string
                              description: SHA256 is the digest of the file as downloaded,
                                by architecture. An Image with one architecture may
                                give it bare.
                              type: object
                            signature:
                              additionalProperties:
                                type: string
                              description: Signature is the file's base64 signature
                                by one of the image's `trustedKeys`, by architecture.
                              type: object
                            url:
                              description: URL names a mirror or, in an Image, a local
                                file, shaped like the official one. It may hold `{arch}`.
                              type: string
                            version:
                              description: Version may begin with `v`. Alone, it means
                                the official release, which for containerd is the
                                static one.
                              type: string
                          required:
                          - version
                          type: object
                        type: object
                      config:
                        description: PoolConfig holds settings that a pool lays over
                          each node's NodeConfig, key by key.
                        properties:
                          containerd:
                            description: Containerd is as in a NodeConfig, but holds
                              no password, since every node can read it.
                            properties:
                              config:
                                description: Config is TOML that is added to the rendered
                                  config. The keys of containerd 1.7 and those of
                                  2.x each work on both.
                                type: string
                              mirrors:
                                additionalProperties:
                                  items:
                                    type: string
                                  type: array
                                description: Mirrors lists, for a registry or for
                                  `_default`, the URLs to try first, in order.
                                type: object
                              runtimes:
                                additionalProperties:
                                  description: RuntimeHandler is one extra runtime
                                    of containerd.
                                  properties:
                                    binary:
                                      description: Binary is the program that the
                                        runc shim calls in place of runc.
                                      type: string
                                    type:
                                      description: Type is the shim, and defaults
                                        to io.containerd.runc.v2.
                                      type: string
                                  type: object
                                description: Runtimes are handlers beside runc, for
                                  RuntimeClasses to name.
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
                                description: Uplinks names links. Left out, they are
                                  found from routes and devices.
                                items:
                                  type: string
                                type: array
                            type: object
                          signature:
                            description: Signature is what `nodekiln sign` prints.
                              Nodes whose image has `trustedKeys` need it.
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
                      packages:
                        items:
                          description: PackagePin pins the packages of a pool's nodes
                            that have one distro, release and architecture.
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
                              description: SHA256 names the KilnPackageSet that lists
                                each package with its digest.
                              type: string
                            signature:
                              description: Signature signs that list, in base64. Nodes
                                whose image has `trustedKeys` need it.
                              type: string
                          required:
                          - arch
                          - distro
                          - release
                          - sha256
                          type: object
                        type: array
                    type: object
                  attempt:
                    description: Attempt rises with each change of Trigger, which
                      is a digest of the pins and the retry annotation.
                    format: int64
                    type: integer
                  canaries:
                    type: string
                  failed:
                    description: Failed names the nodes that failed in this attempt,
                      deleted ones too.
                    items:
                      type: string
                    type: array
                  nodes:
                    additionalProperties:
                      format: int32
                      type: integer
                    description: Nodes counts the pool's nodes by their state.
                    type: object
                  now:
                    description: Request is where one request to recycle, or to ignore
                      the windows, stands.
                    properties:
                      done:
                        description: Done is true once it has been carried out. It
                          then covers no node.
                        type: boolean
                      id:
                        description: ID is a digest of the annotation.
                        type: string
                      proven:
                        description: Proven is true once its canaries have passed.
                        type: boolean
                      since:
                        description: Since is when the controller first saw it. It
                          does not cover a node that was adopted later.
                        format: date-time
                        type: string
                    required:
                    - id
                    - since
                    type: object
                  observed:
                    description: Observed is a digest of the generation and the annotations
                      that this status answers.
                    type: string
                  onTrial:
                    description: OnTrial is the latest config that was not approved
                      at once. Canaries may have it.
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
                  phase:
                    description: Phase is Staging, Canary, Soaking, AwaitingPromotion,
                      Waves, Recycling, Rebooting, Retiring, Waiting, Paused, Halted
                      or Complete.
                    type: string
                  previous:
                    description: Previous was approved before that.
                    properties:
                      components:
                        additionalProperties:
                          description: Component pins one component.
                          properties:
                            sha256:
                              additionalProperties:
                                type: string
                              description: SHA256 is the digest of the file as downloaded,
                                by architecture. An Image with one architecture may
                                give it bare.
                              type: object
                            signature:
                              additionalProperties:
                                type: string
                              description: Signature is the file's base64 signature
                                by one of the image's `trustedKeys`, by architecture.
                              type: object
                            url:
                              description: URL names a mirror or, in an Image, a local
                                file, shaped like the official one. It may hold `{arch}`.
                              type: string
                            version:
                              description: Version may begin with `v`. Alone, it means
                                the official release, which for containerd is the
                                static one.
                              type: string
                          required:
                          - version
                          type: object
                        type: object
                      config:
                        description: PoolConfig holds settings that a pool lays over
                          each node's NodeConfig, key by key.
                        properties:
                          containerd:
                            description: Containerd is as in a NodeConfig, but holds
                              no password, since every node can read it.
                            properties:
                              config:
                                description: Config is TOML that is added to the rendered
                                  config. The keys of containerd 1.7 and those of
                                  2.x each work on both.
                                type: string
                              mirrors:
                                additionalProperties:
                                  items:
                                    type: string
                                  type: array
                                description: Mirrors lists, for a registry or for
                                  `_default`, the URLs to try first, in order.
                                type: object
                              runtimes:
                                additionalProperties:
                                  description: RuntimeHandler is one extra runtime
                                    of containerd.
                                  properties:
                                    binary:
                                      description: Binary is the program that the
                                        runc shim calls in place of runc.
                                      type: string
                                    type:
                                      description: Type is the shim, and defaults
                                        to io.containerd.runc.v2.
                                      type: string
                                  type: object
                                description: Runtimes are handlers beside runc, for
                                  RuntimeClasses to name.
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
                                description: Uplinks names links. Left out, they are
                                  found from routes and devices.
                                items:
                                  type: string
                                type: array
                            type: object
                          signature:
                            description: Signature is what `nodekiln sign` prints.
                              Nodes whose image has `trustedKeys` need it.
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
                      packages:
                        items:
                          description: PackagePin pins the packages of a pool's nodes
                            that have one distro, release and architecture.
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
                              description: SHA256 names the KilnPackageSet that lists
                                each package with its digest.
                              type: string
                            signature:
                              description: Signature signs that list, in base64. Nodes
                                whose image has `trustedKeys` need it.
                              type: string
                          required:
                          - arch
                          - distro
                          - release
                          - sha256
                          type: object
                        type: array
                    type: object
                  reboot:
                    description: Reboot is set while the pool has the reboot annotation.
                    properties:
                      done:
                        description: Done is true once no node was left to reboot.
                          An update that is staged after that waits for another request.
                        type: boolean
                      lost:
                        description: Lost names the nodes that did not come back in
                          this attempt.
                        items:
                          type: string
                        type: array
                      proven:
                        description: Proven is true once its canaries have passed.
                        type: boolean
                      request:
                        description: Request is a digest of the annotation.
                        type: string
                      since:
                        description: Since is when the controller first saw it. A
                          node that was admitted later has booted later.
                        format: date-time
                        type: string
                    required:
                    - request
                    - since
                    type: object
                  recycle:
                    description: Recycle and Now are set while the pool has the annotation
                      of that name.
                    properties:
                      done:
                        description: Done is true once it has been carried out. It
                          then covers no node.
                        type: boolean
                      id:
                        description: ID is a digest of the annotation.
                        type: string
                      proven:
                        description: Proven is true once its canaries have passed.
                        type: boolean
                      since:
                        description: Since is when the controller first saw it. It
                          does not cover a node that was adopted later.
                        format: date-time
                        type: string
                    required:
                    - id
                    - since
                    type: object
                  retire:
                    description: Retire is set while the pool has the retire annotation.
                    properties:
                      attempt:
                        format: int64
                        type: integer
                      done:
                        type: boolean
                      leaving:
                        description: Leaving lists the nodes that are drained, or
                          gone and not yet made up for. Each takes a slot.
                        items:
                          description: Departure is one node on its way out.
                          properties:
                            gone:
                              description: Gone is when the controller saw that the
                                Node was gone.
                              format: date-time
                              type: string
                            node:
                              type: string
                            oneForOne:
                              description: OneForOne is true if its owner keeps a
                                number of machines, and so always makes another.
                              type: boolean
                            uid:
                              description: UID is that of the Node.
                              type: string
                            workloads:
                              description: Workloads lost pods in its drain.
                              items:
                                description: 'Workload is what brings an evicted pod
                                  back: a Deployment, ReplicaSet, StatefulSet or DaemonSet,
                                  or an operator''s object.'
                                properties:
                                  kind:
                                    type: string
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                  ready:
                                    description: Ready is how many of its pods were
                                      ready before the eviction.
                                    format: int32
                                    type: integer
                                  uid:
                                    description: UID is set for an operator's object,
                                      which is known only by the pods that it owns.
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
                          - uid
                          type: object
                        type: array
                      oldImage:
                        description: OldImage names the replacements that have another
                          build than the wanted ones.
                        items:
                          type: string
                        type: array
                      proven:
                        description: Proven is true once the first node has been made
                          up for, and Done once all have.
                        type: boolean
                      replaced:
                        description: Replaced counts the replacements that have made
                          up for one.
                        format: int32
                        type: integer
                      request:
                        description: Request is a digest of the annotation.
                        type: string
                      since:
                        description: Since is when this attempt began. A Node that
                          is made later counts as a replacement.
                        format: date-time
                        type: string
                    required:
                    - attempt
                    - request
                    - since
                    type: object
                  revision:
                    description: Revision names the pinned versions and digests, and
                      the config.
                    type: string
                  slots:
                    description: Slots are written before the KilnNodes, so that no
                      two controllers give out the same one.
                    items:
                      description: Slot lets one node update. UID and Generation are
                        those of its KilnNode at the grant.
                      properties:
                        begun:
                          description: Begun is set once the operation has changed
                            the node. It outlasts a KilnNode that is deleted then.
                          type: string
                        generation:
                          format: int64
                          type: integer
                        node:
                          type: string
                        uid:
                          description: |-
                            UID is a type that holds unique ID values, including UUIDs.  Because we
                            don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                            intent and helps make sure that UIDs and names do not get conflated.
                          type: string
                      required:
                      - generation
                      - node
                      - uid
                      type: object
                    type: array
                  soakedSince:
                    description: SoakedSince starts again with each change of Canaries,
                      which is a digest of their health.
                    format: date-time
                    type: string
                  switching:
                    description: Switching counts the nodes that are in a switch or
                      a reboot, and are expected to finish it.
                    format: int32
                    type: integer
                  trial:
                    description: Trial is set while canaries go ahead of the other
                      nodes.
                    properties:
                      canaries:
                        description: Canaries lists those that have finished their
                          update.
                        items:
                          description: Canary is how one node has fared in its soak.
                          properties:
                            disturbed:
                              description: Disturbed is the latest time at which the
                                Node or a watched pod changed its readiness, or such
                                a pod restarted.
                              format: date-time
                              type: string
                            lastSetback:
                              format: date-time
                              type: string
                            node:
                              type: string
                            restarts:
                              description: Restarts is the count that the node last
                                reported.
                              format: int32
                              type: integer
                            setbacks:
                              description: Setbacks counts the times that its soak
                                began again.
                              format: int32
                              type: integer
                            uid:
                              description: UID is that of the Node.
                              type: string
                            unhealthySince:
                              format: date-time
                              type: string
                          required:
                          - node
                          - uid
                          type: object
                        type: array
                      failure:
                        description: Failure says which canary has failed, and why.
                        type: string
                      id:
                        description: ID is the value of the annotation nodekiln.dev/promote
                          that promotes it.
                        type: string
                    required:
                    - id
                    type: object
                  trigger:
                    type: string
                  unproven:
                    description: |-
                      Unproven is true if the next running node to get the approved pins must be a canary. That is so after a node has
                      vanished, and if the pins were approved with no node to try them on.
                    type: boolean
                  untried:
                    description: Untried lists the kinds of machine that had no canary
                      in a trial, because all of them were down.
                    items:
                      description: Untried is a distro and architecture that owes
                        an operation its canary.
                      properties:
                        group:
                          type: string
                        operation:
                          description: Operation is what a node does in a slot.
                          type: string
                      required:
                      - group
                      - operation
                      type: object
                    type: array
                  vanished:
                    description: Vanished names the nodes that were deleted or released
                      in this attempt, in the middle of a change or of its soak.
                    items:
                      type: string
                    type: array
                  zone:
                    description: Zone is that of the latest node to start.
                    type: string
                required:
                - attempt
                - observed
                - phase
                - revision
                - trigger
                type: object
            type: object
        type: object
        x-kubernetes-validations:
        - message: a pool's name must be a DNS label
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
