---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodekiln-controller
  namespace: {{quote .Namespace}}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodekiln-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodekiln-controller
    spec:
      serviceAccountName: nodekiln-controller
      priorityClassName: system-cluster-critical
      # It admits the nodes that a CNI would run on, so it cannot wait for one.
      hostNetwork: true
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{quote .Image}}
          args:
            - --namespace={{.Namespace}}
{{- if .Host}}
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{quote .Host}}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{quote .Port}}}
{{- end}}
          # For a control plane whose machines have no cloud identity of their own.
          envFrom:
            - secretRef: {name: nodekiln-cloud, optional: true}
          volumeMounts:
            - {name: cloud, mountPath: /etc/nodekiln-cloud, readOnly: true}
          ports:
            - {name: metrics, containerPort: 10471}
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 10470, path: /healthz}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 10470, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 10470, path: /readyz}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: cloud
          secret: {secretName: nodekiln-cloud, optional: true}
