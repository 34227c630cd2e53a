---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: kilnpackagesets.nodekiln.dev
spec:
  group: nodekiln.dev
  names:
    kind: KilnPackageSet
    listKind: KilnPackageSetList
    plural: kilnpackagesets
    singular: kilnpackageset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.distro
      name: Distro
      type: string
    - jsonPath: .spec.release
      name: Release
      type: string
    - jsonPath: .spec.arch
      name: Arch
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: KilnPackageSet holds the packages that a pin names. Its name
          is the SHA-256 of its spec's payload, so it never changes.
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
            description: PackageSet is what a lock pins for one architecture.
            properties:
              arch:
                description: Arch is a processor architecture.
                type: string
              archives:
                description: Archives holds the URLs of the Image's repositories,
                  which a node tries beside its own.
                items:
                  type: string
                type: array
              distro:
                description: Distro is the operating system of a node.
                type: string
              named:
                description: Named lists those that the Image asked for. A node takes
                  them even if it lacks them.
                items:
                  type: string
                type: array
              packages:
                description: Packages is in order of name. A node takes those that
                  it has, and what they need.
                items:
                  description: Package pins one package of the distro.
                  properties:
                    archive:
                      description: Archive is "main", "security", the name of a repository,
                        or "local" for a file that the Image names.
                      type: string
                    name:
                      type: string
                    path:
                      description: Path is relative to that archive, so any mirror
                        can serve it.
                      type: string
                    sha256:
                      type: string
                    version:
                      type: string
                  required:
                  - archive
                  - name
                  - path
                  - sha256
                  - version
                  type: object
                type: array
              release:
                type: string
            required:
            - arch
            - distro
            - packages
            - release
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
