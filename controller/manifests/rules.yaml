# Merged into the generated schemas, so that the API server refuses what `nodekiln validate` refuses.
# Markers cannot say this: they do not reach a map's values, and one type serves both a pool and a report.
shared:
  dnsLabel: &dnsLabel {maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
  digest: &digest {pattern: '^(?i)(sha256:)?[0-9a-f]{64}$'}
  value: &value {maxLength: 63, pattern: '^(([A-Za-z0-9][-\w.]*)?[A-Za-z0-9])?$'}
  archs: &archs
    maxProperties: 2
    x-kubernetes-validations:
      - {rule: "self.all(a, a in ['amd64', 'arm64'])", message: use amd64 or arm64 as keys}
  labelKeys: &labelKeys
    rule: "self.all(k, k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]$') && !k.matches('^[^/]{254}'))"
    message: write each key as [DOMAIN/]NAME, with up to 63 letters, digits and inner -_. in NAME
  notPool: &notPool
    rule: "!('nodekiln.node-restriction.kubernetes.io/pool' in self)"
    message: the pool's label is set by the controller; remove it
  taints: &taints
    items:
      properties:
        key:
          pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-\w.]{0,61})?[A-Za-z0-9]$'
          not: {pattern: '^nodekiln\.dev/starting$|^startup-taint\.cluster-autoscaler\.kubernetes\.io/nodekiln$|^[^/]{254}'}
        value: *value
    x-kubernetes-validations:
      - rule: self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))
        message: a taint is listed twice; keep one
  azureName: &azureName {pattern: '^[\pL\pN_().-]{1,90}$'}

kilnpools:
  spec:
    properties:
      labels:
        additionalProperties: *value
        x-kubernetes-validations:
          - *labelKeys
          - *notPool
          - rule: "!('node-role.kubernetes.io/control-plane' in self) && !('node-role.kubernetes.io/master' in self)"
            message: the control-plane role would bring the controller to any machine that joins; remove it, and label those Nodes by hand
      taints: *taints
      members:
        x-kubernetes-validations:
          - rule: has(self.aws) && size(self.aws) > 0 || has(self.azure) && size(self.azure) > 0 || has(self.nodeLabels) && size(self.nodeLabels) > 0
            message: list aws or azure members or nodeLabels, or remove it to admit by token alone
        properties:
          nodeLabels:
            additionalProperties: *value
            x-kubernetes-validations:
              - *labelKeys
              - *notPool
              - rule: "self.all(k, k.matches('^(node-role|([^/]+[.])?node-restriction)[.]kubernetes[.]io/'))"
                message: use labels under node-restriction.kubernetes.io/ or node-role.kubernetes.io/, which no node can give itself
          aws:
            items:
              anyOf: [{required: [role]}, {required: [group]}]
              properties:
                group: {minLength: 1, maxLength: 255, pattern: '^[^:]*$'}
                account: {pattern: '^[0-9]{12}$'}
                role: {pattern: '^[\w+=,.@-]{1,64}$'}
          azure:
            items:
              properties:
                subscription: {pattern: '^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'}
                resourceGroup: *azureName
                scaleSet: {pattern: '^[\pL\pN_().-]{0,90}$'}
      packages:
        x-kubernetes-list-type: map
        x-kubernetes-list-map-keys: [distro, release, arch]
        items:
          properties:
            distro:
              maxLength: 63
              x-kubernetes-validations:
                - rule: self in ['debian', 'ubuntu']
                  message: use debian or ubuntu; Flatcar stages its own update, for `nodekiln rollout reboot`
            release: {pattern: '^[0-9]{2}(\.[0-9]{2})?$'}
            arch: {enum: [amd64, arm64]}
            sha256: {pattern: '^[0-9a-f]{64}$'}
            signature: {pattern: '^[A-Za-z0-9+/]*={0,2}$'}
      components:
        maxProperties: 14
        x-kubernetes-validations:
          - rule: "self.all(c, c in ['containerd', 'runc', 'cni', 'kubelet', 'kubeadm', 'agent'] || c.endsWith('-runtime'))"
            message: pin containerd, runc, cni, kubelet, kubeadm, agent or NAME-runtime
          - rule: "self.all(c, c.endsWith('-runtime') ? has(self[c].url) && self[c].url != '' : self[c].version.matches('^v?[0-9]+[.][0-9]+[.]'))"
            message: a runtime needs a url, and any other component a full version such as 1.2.3
          - rule: "!('containerd' in self) || !self['containerd'].version.matches('^v?(0|1[.][0-5])[.]')"
            message: containerd before 1.6.0 lacks the CRI version that the kubelet needs
          - rule: "!('cni' in self) || !self['cni'].version.matches('^v?0[.]([0-7][.]|8[.][0-5]($|[-+]))')"
            message: CNI plugins before 0.8.6 let pods send router advertisements to the host
        additionalProperties:
          required: [version, sha256]
          properties:
            version: {maxLength: 128, pattern: '^v?(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})([-+~][0-9A-Za-z.+~-]+)?)?$'}
            url:
              # Nothing, a path on the nodes, or a URL with no credentials, query or fragment.
              pattern: '^(|(file://)?/([^{}]|\{arch\})*|(?i:https?)://(([^][\s"\\/?#@:{}%]|\{arch\})+|\[[0-9A-Fa-f:.]+\])(:[0-9]*)?(/([^\s"\\?#{}%]|%[0-9A-Fa-f]{2}|\{arch\})*)?)$'
            sha256: {<<: *archs, minProperties: 1, additionalProperties: *digest}
            signature: {<<: *archs, additionalProperties: {pattern: '^[A-Za-z0-9+/]+={0,2}$'}}
      rollout:
        properties:
          maxUnavailable: {pattern: '^(100|[1-9][0-9]?)%$'}
          drainTimeout:
            x-kubernetes-validations:
              - {rule: "duration(self) >= duration('1s')", message: write a duration of 1s or more}
          windows:
            items:
              properties:
                days: {items: {enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]}}
                start: {pattern: '^([01]?[0-9]|2[0-3]):[0-5][0-9]$'}
                duration:
                  x-kubernetes-validations:
                    - {rule: "duration(self) >= duration('1m')", message: write a duration of 1m or more}
                timeZone:
                  maxLength: 64
                  x-kubernetes-validations:
                    # The hour cannot be told in a zone that the API server does not know.
                    - rule: "self != 'Local' && !self.contains(':') && timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0"
                      message: write an IANA zone such as Europe/Berlin

kilnnodes:
  spec:
    properties:
      pool: *dnsLabel
      identity: {properties: {key: *digest}}
  status:
    properties:
      labels:
        additionalProperties: *value
        x-kubernetes-validations: [*labelKeys, *notPool]
      taints: *taints
