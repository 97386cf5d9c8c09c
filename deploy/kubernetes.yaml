# Needs a Secret named "stoker" that holds STOKER_URL and STOKER_API_KEY.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stoker-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: stoker-worker}
  template:
    metadata:
      labels: {app: stoker-worker}
    spec:
      # More than --grace plus 4 s.
      terminationGracePeriodSeconds: 35
      # A Service's variables would start with STOKER_ too.
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: stoker-app:0.1.0
          # Not `command`, which would replace the image's init.
          args: [stoker, worker, --grace, 25s, --health-port, "8781", --max-memory, 512M]
          envFrom:
            - secretRef: {name: stoker}
          ports:
            - {name: http, containerPort: 8781}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # The CPU limit sets the number of children.
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stoker-server
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: stoker-server}
  template:
    metadata:
      labels: {app: stoker-server}
    spec:
      # More than --grace plus 4 s, plus the preStop hook.
      terminationGracePeriodSeconds: 40
      # A Service's variables would start with STOKER_ too.
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: server
          image: stoker-app:0.1.0
          # Not `command`, which would replace the image's init.
          args: [stoker, serve, --grace, 25s, --host, 0.0.0.0]
          envFrom:
            - secretRef: {name: stoker}
          ports:
            - {name: http, containerPort: 8780}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: stoker
spec:
  selector: {app: stoker-server}
  ports:
    - {name: http, port: 8780, targetPort: http}
