---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodekiln-controller
  namespace: {{quote .Release.Namespace}}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodekiln-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodekiln-controller
{{- range $key, $value := .Values.cloudIdentity.podLabels}}
        {{quote $key}}: {{quote $value}}
{{- end}}
    spec:
      serviceAccountName: nodekiln-controller
{{- template "nodekiln.pod" .}}
      containers:
        - name: controller
{{- template "nodekiln.container" .}}
          args:
            - {{quote (print "--namespace=" .Release.Namespace)}}
          # For nodes that have no cloud identity of their own.
          envFrom:
            - secretRef: {name: {{quote .Values.cloudIdentity.secret}}, optional: true}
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
      volumes:
        - name: cloud
          secret: {secretName: {{quote .Values.cloudIdentity.secret}}, optional: true}
