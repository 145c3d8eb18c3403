# An agent with the proxy beside it. docs/reference/deployment.md says how to make the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quotes
spec:
  replicas: 1  # more need an agent whose replicas share their tasks
  selector:
    matchLabels: {app: quotes}
  template:
    metadata:
      labels: {app: quotes}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45  # the pause below, drain_seconds, and time to close the ledger
      securityContext:
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # With this restartPolicy it runs throughout and is stopped last, so open streams can end.
        - name: agent
          image: your-agent:1.0  # it must listen on 127.0.0.1:9000 only, so that nobody gets past the proxy
          restartPolicy: Always
      containers:
        - name: receipts
          image: a2a-receipts:latest
          imagePullPolicy: IfNotPresent
          env:
            - {name: A2A_RECEIPTS_UPSTREAM, value: "http://127.0.0.1:9000"}
            - {name: A2A_RECEIPTS_PUBLIC_URL, value: "https://example.org/agents/quotes"}
            - {name: A2A_RECEIPTS_IDENTITY, value: /secrets/identity}
            - {name: A2A_RECEIPTS_LEDGER_FILE, value: /secrets/ledger/url}
          ports:
            - {name: a2a, containerPort: 8080}
            - {name: operators, containerPort: 9464}
          startupProbe:
            httpGet: {path: /health, port: operators}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /health, port: operators}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: operators}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]  # until the Service has stopped sending calls
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: identity, mountPath: /secrets/identity, readOnly: true}
            - {name: ledger, mountPath: /secrets/ledger, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: identity
          secret: {secretName: quotes-identity, defaultMode: 288}  # 0440
        - name: ledger
          secret: {secretName: quotes-ledger, defaultMode: 288}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: quotes
spec:
  selector: {app: quotes}
  ports:
    - {name: a2a, port: 80, targetPort: a2a}
