{{/* `nodekiln manifests` renders these templates too, and knows only Go's own functions, quote and toJson. */}}

{{- define "nodekiln.pod"}}
      priorityClassName: system-cluster-critical
      # It admits the nodes that a CNI would run on, and lifts their taints, so it can wait for neither.
      hostNetwork: true
      tolerations:
        - operator: Exists
{{- if .Values.nodeSelector}}
      nodeSelector: {{toJson .Values.nodeSelector}}
{{- else}}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- end}}
{{- with .Values.imagePullSecrets}}
      imagePullSecrets: {{toJson .}}
{{- end}}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
{{- end}}

{{- define "nodekiln.container"}}
          image: {{quote (or .Values.image .Chart.Annotations.image)}}
{{- if .Values.apiServer.host}}
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{quote .Values.apiServer.host}}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{quote (print .Values.apiServer.port)}}}
{{- end}}
          resources: {{toJson .Values.resources}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end}}
